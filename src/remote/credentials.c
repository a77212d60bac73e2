/*
 * postgres_fdw's rule: a role that is no superuser must log in with credentials of its own, and never get in
 * as the server's operating-system user, by trust, peer, a certificate or a password file.
 */
#include "delta_load.h"

#include "commands/defrem.h"
#include "common/base64.h"

#include "remote/credentials.h"
#include "remote/options.h"

#ifdef HAVE_CLIENT_LOGIN
#include "libpq/libpq-be.h"
#endif

/* What the client logged in with serves only loads that it runs as their owner, who chose the server. */
#define may_use_client_login() (MyProcPort != NULL && !InSecurityRestrictedOperation())

#if defined(HAVE_CLIENT_LOGIN) && defined(ENABLE_GSS)
#define client_delegated_gss() (may_use_client_login() && be_gssapi_get_delegation(MyProcPort))
#define used_delegated_gss(conn) (client_delegated_gss() && PQconnectionUsedGSSAPI(conn))
#else
#define client_delegated_gss() false
#define used_delegated_gss(conn) false
#endif

#if defined(HAVE_CLIENT_LOGIN) && defined(HAVE_SCRAM_PASSTHROUGH)
static char *
encode_key(const uint8 *key)
{
	int length = pg_b64_enc_len(SCRAM_MAX_KEY_LEN);
	char *encoded = palloc0(length + 1);

	if (pg_b64_encode(key, SCRAM_MAX_KEY_LEN, encoded, length) < 0)
		elog(ERROR, "could not encode a SCRAM key");
	return encoded;
}

/* Adds the keys of the client's own SCRAM login, if the server or mapping asks for that. */
static List *
pass_scram_through(List *options, const ForeignServer *server, const UserMapping *mapping)
{
	DefElem *wanted =
		find_option(list_concat_copy(server->options, mapping->options), "use_scram_passthrough");

	if (wanted == NULL || !defGetBoolean(wanted) || !may_use_client_login() || !MyProcPort->has_scram_keys)
		return options;
	options = add_option(options, "scram_client_key", encode_key(MyProcPort->scram_ClientKey));
	options = add_option(options, "scram_server_key", encode_key(MyProcPort->scram_ServerKey));
	return add_option(options, "require_auth", "scram-sha-256");
}
#else
#define pass_scram_through(options, server, mapping) (options)
#endif

/*
 * Says whether the login needs no password. With SCRAM keys, which only pass_scram_through() can add, libpq
 * itself refuses any other way in.
 */
bool
credentials_are_waived(const List *options, const UserMapping *mapping)
{
	DefElem *required = find_option(mapping->options, "password_required");

	return superuser_arg(mapping->userid) || (required && !defGetBoolean(required)) ||
		   find_option(options, "scram_client_key");
}

static bool
has_password(const List *options)
{
	DefElem *password = find_option(options, "password");

	return password && defGetString(password)[0] != '\0';
}

/* Returns the options to connect with, or refuses a role that has no credentials to offer. */
List *
credentials_offer(List *options, const ForeignServer *server, const UserMapping *mapping)
{
	options = pass_scram_through(options, server, mapping);
	if (!credentials_are_waived(options, mapping) && !has_password(options) && !client_delegated_gss())
		ereport(ERROR, errcode(ERRCODE_S_R_E_PROHIBITED_SQL_STATEMENT_ATTEMPTED),
				errmsg("password is required for server \"%s\"", server->servername),
				errdetail("Non-superusers must provide a password in the user mapping."));
	return options;
}

/*
 * Refuses a login for which the server did not ask for those credentials. Nothing may be sent before this.
 */
void
credentials_check_used(PGconn *conn, const List *options, const UserMapping *mapping)
{
	if (credentials_are_waived(options, mapping) ||
		(has_password(options) && PQconnectionUsedPassword(conn)) || used_delegated_gss(conn))
		return;
	ereport(
		ERROR, errcode(ERRCODE_S_R_E_PROHIBITED_SQL_STATEMENT_ATTEMPTED),
		errmsg("password is required for server \"%s\"", GetForeignServer(mapping->serverid)->servername),
		errdetail("Non-superusers cannot connect if the server does not request a password."),
		errhint(
			"Change that server's authentication method, or have a superuser set password_required to false "
			"in the user mapping."));
}
