/*
 * Narrowing the list of hosts in a connection's options. The order of the attempts, and target_session_attrs,
 * stay libpq's business.
 */
#include "delta_load.h"

#include <netdb.h>

#include "common/ip.h"

#include "remote/hosts.h"
#include "remote/options.h"

/* An item of each of libpq's three lists. An empty string stands for the default. */
typedef struct Host
{
	char *name;
	char *address;
	char *port;
} Host;

/*
 * Returns the value of a connection's option, or an empty string. It may come from a service file or the
 * environment, so libpq is asked.
 */
char *
connection_option(PGconn *conn, const char *keyword)
{
	PQconninfoOption *options = PQconninfo(conn);
	char *value = "";

	for (PQconninfoOption *option = options; option && option->keyword; option++)
		if (same_text(option->keyword, keyword) && option->val)
			value = pstrdup(option->val);
	PQconninfoFree(options);
	return value;
}

/*
 * Splits an option as libpq does, which knows no quoting and keeps empty items. The list has at least one.
 */
static List *
items_of(PGconn *conn, const char *keyword)
{
	List *items = NIL;

	for (const char *rest = connection_option(conn, keyword);; rest++)
	{
		size_t length = strcspn(rest, ",");

		items = lappend(items, pnstrdup(rest, length));
		rest += length;
		if (*rest == '\0')
			return items;
	}
}

/*
 * Returns a host's item. libpq has checked the lengths: a list that is shorter than the others has one item,
 * for all hosts.
 */
static char *
item_at(const List *items, int index)
{
	return list_nth(items, Min(index, list_length(items) - 1));
}

static Host *
make_host(const char *name, const char *address, const char *port)
{
	Host *host = palloc(sizeof(Host));

	*host = (Host){pstrdup(name), pstrdup(address), pstrdup(port)};
	return host;
}

/* Returns a Host for each that the connection's options list. */
static List *
hosts_of(PGconn *conn)
{
	List *names = items_of(conn, "host");
	List *addresses = items_of(conn, "hostaddr");
	List *ports = items_of(conn, "port");
	List *hosts = NIL;

	for (int i = 0; i < Max(list_length(names), list_length(addresses)); i++)
		hosts = lappend(hosts, make_host(item_at(names, i), item_at(addresses, i), item_at(ports, i)));
	return hosts;
}

/* Returns the options with these hosts in place of their own. */
static List *
options_with_hosts(const List *options, const List *hosts)
{
	List *result = NIL;
	List *names = NIL;
	List *addresses = NIL;
	List *ports = NIL;

	each (DefElem, option, options)
		if (!same_text(option->defname, "host") && !same_text(option->defname, "hostaddr") &&
			!same_text(option->defname, "port"))
			result = lappend(result, option);
	each (Host, host, hosts)
	{
		names = lappend(names, host->name);
		addresses = lappend(addresses, host->address);
		ports = lappend(ports, host->port);
	}
	result = add_option(result, "host", join_texts(names, ","));
	result = add_option(result, "hostaddr", join_texts(addresses, ","));
	return add_option(result, "port", join_texts(ports, ","));
}

/* Returns the options with only the address that the connection has reached. */
List *
options_for_current_host(const List *options, PGconn *conn)
{
	return options_with_hosts(options, list_make1(make_host(PQhost(conn), PQhostaddr(conn), PQport(conn))));
}

static const char *
port_or_default(const char *port)
{
	return port[0] ? port : DEF_PGPORT_STR;
}

/*
 * Returns the host that libpq is trying. It does not say which, so this takes the first of those that agree
 * best with what it does say.
 */
static Host *
current_host(const List *hosts, PGconn *conn)
{
	Host *best = NULL;
	int best_score = -1;

	each (Host, host, hosts)
	{
		int score = 2 * same_text(host->name[0] ? host->name : host->address, PQhost(conn)) +
					2 * same_text(port_or_default(host->port), port_or_default(PQport(conn))) +
					(host->address[0] == '\0' || same_text(host->address, PQhostaddr(conn)));

		if (score > best_score)
		{
			best = host;
			best_score = score;
		}
	}
	return best;
}

/* A name may stand for several addresses. Returns a host for each but the one that libpq is trying. */
static List *
other_addresses(const Host *host, PGconn *conn)
{
	struct addrinfo hint = {.ai_family = AF_UNSPEC, .ai_socktype = SOCK_STREAM};
	struct addrinfo *found = NULL;
	List *hosts = NIL;

	if (host->address[0] != '\0' || PQhostaddr(conn)[0] == '\0' ||
		pg_getaddrinfo_all(host->name, NULL, &hint, &found) != 0)
		return NIL;
	for (struct addrinfo *next = found; next; next = next->ai_next)
	{
		char address[NI_MAXHOST];
		int failure =
			getnameinfo(next->ai_addr, next->ai_addrlen, address, sizeof(address), NULL, 0, NI_NUMERICHOST);

		if (failure == 0 && !same_text(address, PQhostaddr(conn)))
			hosts = lappend(hosts, make_host(host->name, address, host->port));
	}
	pg_freeaddrinfo_all(hint.ai_family, found);
	return hosts;
}

/* Returns the options without the address that libpq is trying, or NIL if there is no other. */
List *
options_without_current_host(const List *options, PGconn *conn)
{
	List *hosts = hosts_of(conn);
	Host *silent = current_host(hosts, conn);
	List *others = NIL;

	each (Host, host, hosts)
		others = host == silent ? list_concat(others, other_addresses(host, conn)) : lappend(others, host);
	return others ? options_with_hosts(options, others) : NIL;
}
