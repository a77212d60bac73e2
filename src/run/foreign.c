/*
 * Following the columns of a table on another server. Its changes reach a load through the foreign table,
 * which under on_schema_change 'add' is altered to match, as the load's owner.
 */
#include "delta_load.h"

#include "catalog/namespace.h"
#include "utils/ruleutils.h"
#include "utils/varlena.h"

#include "load/offer.h"
#include "run/foreign.h"
#include "run/shape.h"

/*
 * Refuses a foreign table's column whose column_name option names nothing any more, while the remote table
 * has a column of its own name. That is a rename which was only half followed, and the column would get
 * NULLs.
 */
void
refuse_stale_column_options(const Load *load)
{
	Source *source = first_shard(load);

	if (source->remote == NULL)
		return;
	each (ColumnFacts, facts, source->facts)
		if (facts->name == NULL && get_attnum(load->def->source, facts->real_name) > 0 &&
			find_column(load->source.columns, facts->real_name) == NULL)
			load_error(load->name, ERRCODE_UNDEFINED_COLUMN,
					   "Give the foreign table's column_name option the new name.",
					   "column \"%s\" of %s has a column_name that remote table %s lacks", facts->real_name,
					   relation_label(load->def->source), source->name);
}

/* Refuses a renamed remote column, which would pass for one that was dropped and another that is new. */
void
refuse_remote_renames(const Load *load, const State *state)
{
	Source *source = first_shard(load);

	if (source->remote == NULL || !same_text(state->shape_origin, source->origin))
		return;
	each (ColumnFacts, facts, source->facts)
	{
		int index = facts->name ? -1 : text_position_in(state->shape_numbers, facts->number);
		char *name = index >= 0 ? list_nth(state->shape_names, index) : NULL;

		if (name && has_text(state->shape_loaded, name))
			load_error(load->name, ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
					   "Give the foreign table's column_name option the new name, " ACCEPT_HINT,
					   "source column \"%s\" was renamed to \"%s\" on the other server", name,
					   facts->real_name);
	}
}

/* Returns the COLLATE clause of the foreign table's column for a remote one; empty for the default. */
static char *
remote_collate_clause(const Load *load, const ColumnFacts *facts)
{
	if (facts->collation == NULL)
		return "";

	Oid collation = get_collation_oid(textToQualifiedNameList(cstring_to_text(facts->collation)), true);

	if (!OidIsValid(collation))
		load_error(load->name, ERRCODE_UNDEFINED_OBJECT,
				   "Create the collation here, or alter the foreign table yourself.",
				   "remote column \"%s\" has collation %s, which does not exist on this server",
				   facts->real_name, facts->collation);
	return psprintf(" COLLATE %s", generate_collation_name(collation));
}

/* Applies on_schema_change to the new and changed remote columns. Returns whether it altered the table. */
bool
follow_remote_table(Drift *drift)
{
	Load *load = drift->load;
	Source *source = first_shard(load);
	bool altered = false;

	if (source->remote == NULL || drift->state->shape_remote == NIL || policy_is(load, "ignore") ||
		drift->request->changes_nothing)
		return false;
	each (ColumnFacts, facts, source->facts)
	{
		if (has_text(drift->state->shape_remote, psprintf("%s %s", facts->type_name, facts->real_name)) ||
			!facts->readable)
			continue;

		Column *local = facts->name ? find_column(load->source.columns, facts->name) : NULL;
		Column *remote = make_column(local ? local->name : facts->real_name, TEXTOID);
		bool known_type = parse_known_type(facts->type_name, &remote->type, &remote->typmod);
		bool is_harmless =
			local ? !has_text(load->source.needed, local->name) || (known_type && type_widens(remote, local))
				  : !takes_unnamed_columns(load->def) || is_left_out(load, remote->name);

		if (is_harmless)
			continue;
		if (policy_is(load, "fail") && !drift->request->reload)
			refuse_change(load, remote->name,
						  local ? psprintf("changed to %s on the other server", facts->type_name)
								: "is new on the other server");
		if (policy_is(load, "fail"))
			continue;
		if (!known_type)
			load_error(
				load->name, ERRCODE_UNDEFINED_OBJECT,
				"Create the type here, alter the foreign table yourself, or set on_schema_change to 'ignore'.",
				"remote column \"%s\" is of type %s, which does not exist on this server", facts->real_name,
				facts->type_name);
		if (!owns_relation(load->def->source, GetUserId()) || (local && !type_widens(local, remote)) ||
			(!local && find_column(load->source.columns, remote->name)))
			load_error(
				load->name, ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
				"Alter the foreign table to match, or set on_schema_change to 'ignore'.",
				"column \"%s\" of remote table %s is new or changed, and the load cannot make the foreign table follow",
				facts->real_name, source->name);
		sql_run((Statement){
			.sql = psprintf(local ? "ALTER TABLE %s ALTER %s TYPE %s%s" : "ALTER TABLE %s ADD %s %s%s",
							sql_relation(load->def->source), quote_identifier(remote->name), type_of(remote),
							remote_collate_clause(load, facts))});
		altered = true;
	}
	return altered;
}
