/* Cleaning up options, filling in their defaults, and refusing those that contradict each other. */
#include "delta_load.h"

#include "access/relation.h"
#include "parser/scansup.h"
#include "utils/float.h"
#include "utils/partcache.h"

#include "api/options.h"
#include "catalog/definition.h"
#include "catalog/record.h"
#include "load/load.h"
#include "load/mapping.h"
#include "readers/subscription.h"
#include "readers/temporal.h"
#include "source/source.h"
#include "util/column.h"
#include "util/strings.h"

#define IS(option, value) same_text(def->option, value)

/* `choices` is a list that reads well in a hint. A space or hyphen may stand for an underscore. */
static char *
choose(const Definition *def, const char *option, const char *typed, const char *fallback,
	   const char *choices)
{
	if (typed == NULL)
		return fallback ? pstrdup(fallback) : NULL;

	char *value = downcase_identifier(typed, (int) strlen(typed), false, false);

	for (char *c = value; *c; c++)
		if (*c == ' ' || *c == '-')
			*c = '_';
	if (strstr(psprintf(" %s,", choices), psprintf(" %s,", value)) == NULL)
		option_error(def->name, psprintf("Use one of: %s.", choices), "invalid value for %s: \"%s\"", option,
					 typed);
	return value;
}

static void
check_length(const Definition *def, const char *option, size_t bytes)
{
	if (bytes > MAX_OPTION_BYTES)
		load_error(def->name, ERRCODE_PROGRAM_LIMIT_EXCEEDED, "Move the logic into a view or function.",
				   "%s is longer than %d bytes", option, MAX_OPTION_BYTES);
}

static void
clean_up(Definition *def)
{
	for (const Field *field = definition_type.fields; field->name; field++)
	{
		void *member = (char *) def + field->offset;

		if (field->kind == FIELD_LIST)
		{
			if (has_text(*(List **) member, NULL))
				option_error(def->name, "Remove the NULL.", "%s contains a NULL", field->name);
			check_length(def, field->name, strlen(join_texts(*(List **) member, "")));
		}
		else if (field->kind == FIELD_TEXT && *(char **) member)
		{
			check_length(def, field->name, strlen(*(char **) member));

			/* An empty search_path is a path, and must not become the default. */
			if (member != &def->search_path)
				*(char **) member = trimmed(*(char **) member);
		}
	}
}

void
options_normalize(Definition *def)
{
	def->name = trimmed(def->name);
	if (def->name == NULL)
		ereport(ERROR, errcode(ERRCODE_INVALID_NAME), errmsg("the name of a load must not be empty"));
	if (strlen(def->name) > MAX_NAME_BYTES)
		ereport(ERROR, errcode(ERRCODE_NAME_TOO_LONG),
				errmsg("the name of a load must not be longer than %d bytes", MAX_NAME_BYTES));
	if (!OidIsValid(def->source))
		option_error(def->name, "Name the table or view to read.", "source is NULL");
	clean_up(def);
	def->delta_type = choose(def, "delta_type", def->delta_type, NULL,
							 "full, watermark, distinct, run_id, trigger, temporal");
	def->write_mode =
		choose(def, "write_mode", def->write_mode, NULL, "append, merge, replace, history, command");
	def->subset = choose(def, "subset", def->subset, "general", "general, delta");
	def->deletes = choose(def, "deletes", def->deletes, "auto", "auto, delete, mark, ignore");
	def->on_schema_change = choose(def, "on_schema_change", def->on_schema_change, NULL, "add, ignore, fail");
	def->date_order = choose(def, "date_order", def->date_order, NULL, "dmy, mdy, ymd");
	if (def->workers == NULL)
		def->workers = "1";
	if (def->columns && (def->columns[0] != '{' || same_text(def->columns, "{}")))
		option_error(def->name, "Write {\"target column\": \"expression\", ...}.",
					 "columns must be a JSON object with an entry");
	if (list_length(def->key_columns) > MAX_KEY_COLUMNS)
		load_error(def->name, ERRCODE_PROGRAM_LIMIT_EXCEEDED, "Choose a shorter key.",
				   "key_columns has more than %d columns", MAX_KEY_COLUMNS);
	if (list_length(def->ignore_changes) > MaxHeapAttributeNumber)
		load_error(def->name, ERRCODE_TOO_MANY_COLUMNS, "Name each column once.",
				   "ignore_changes has more than %d columns", MaxHeapAttributeNumber);
	if (list_length(def->partition_bounds) > MAX_PARTITION_BOUNDS)
		load_error(def->name, ERRCODE_PROGRAM_LIMIT_EXCEEDED, "Use fewer.",
				   "partition_bounds has more than %d values", MAX_PARTITION_BOUNDS);
}

/* Shards may each use the same ids, so their key includes what tells them apart. */
static List *
key_of_source(const Load *load)
{
	Source *first = linitial(load->shards);
	List *key = first->primary_key;

	if (key == NIL || same_text(load->def->delta_type, "trigger"))
	{
		List *tracked = tracked_key(first);

		key = tracked ? tracked : key;
	}
	if (key == NIL || !load->sharded)
		return key;

	Relation parent = relation_open(load->def->source, NoLock);
	PartitionKey partitioning = RelationGetPartitionKey(parent);

	key = list_copy(key);
	for (int i = 0; i < partitioning->partnatts; i++)
		if (partitioning->partattrs[i] != InvalidAttrNumber)
			key = add_text_once(key, get_attname(load->def->source, partitioning->partattrs[i], false));
	relation_close(parent, NoLock);
	return key;
}

/* The source's key under the target's names, if all of it gets there; else the target's own. */
static List *
default_key(const Load *load)
{
	const Definition *def = load->def;
	List *source_key = key_of_source(load);
	List *key = NIL;
	bool has_target = OidIsValid(def->target) && !IS(write_mode, "command");
	List *target_columns = has_target ? columns_of_relation(def->target) : NIL;

	each (char, name, source_key)
	{
		Column *carrier = NULL;

		each (Column, wanted, load->wanted)
			if (same_text(wanted->plain, name) ||
				(carrier == NULL && same_texts(wanted->reads, list_make1(name)) &&
				 same_text(wanted->name, name)))
				carrier = wanted;
		if (carrier && (!has_target || match_column(target_columns, carrier->name, def->name, "the source")))
			key = lappend(key, carrier->name);
	}
	if (key && list_length(key) == list_length(source_key))
		return key;
	if (!has_target)
		return NIL;

	key = list_copy(source_describe(def->target, NULL)->primary_key);
	if (IS(write_mode, "history") && has_text(key, VALID_FROM))
		key = list_delete_nth_cell(key, text_position_in(key, VALID_FROM));
	each (char, name, key)
		if (match_column(load->wanted, name, def->name, "the target") == NULL)
			return NIL;
	return key;
}

static const char *
default_delta_type(const Load *load)
{
	const Definition *def = load->def;
	bool all_tracked = true;

	if (def->delta_column || def->delta_expression)
		return "watermark";
	if (OidIsValid(def->history_table) || def->period_columns)
		return "temporal";
	each (Source, source, load->shards)
		all_tracked = all_tracked && tracked_key(source) != NIL;
	if (all_tracked)
		return "trigger";
	return !load->sharded && versioning_of(linitial(load->shards)) ? "temporal" : "full";
}

/* The key and the write mode depend on each other, so the key is looked for under a provisional mode. */
void
options_fill_defaults(Load *load)
{
	Definition *def = load->def;
	bool mode_is_open = def->write_mode == NULL && def->command == NULL;

	if (def->delta_type == NULL)
		def->delta_type = pstrdup(default_delta_type(load));
	if (def->write_mode == NULL)
		def->write_mode = def->command ? "command" : "merge";
	if (def->key_columns == NIL)
	{
		Load provisional = *load;

		load_map(&provisional);
		load->remotes = provisional.remotes;
		def->key_columns = default_key(&provisional);
	}
	if (mode_is_open && def->key_columns == NIL)
		def->write_mode = IS(delta_type, "full") ? "replace" : "append";
}

static void
only_with(const Definition *def, bool given, const char *option, bool allowed, const char *condition)
{
	if (given && !allowed)
		option_error(def->name, psprintf("Remove %s, or use %s.", option, condition), "%s works only with %s",
					 option, condition);
}

static void
contradiction(const Definition *def, bool found, const char *problem, const char *hint)
{
	if (found)
		option_error(def->name, hint, "%s", problem);
}

static void
check_reading(const Definition *def)
{
	bool watermark = IS(delta_type, "watermark");
	bool temporal = IS(delta_type, "temporal");

	only_with(def, def->delta_column, "delta_column",
			  watermark || IS(delta_type, "distinct") || IS(delta_type, "run_id"),
			  "delta_type watermark, distinct or run_id");
	only_with(def, def->delta_expression, "delta_expression", watermark, "delta_type watermark");
	only_with(def, def->max_expression, "max_expression", watermark, "delta_type watermark");
	only_with(def, def->aux_column, "aux_column", watermark && def->delta_column,
			  "delta_type watermark and a delta_column");
	only_with(def, def->alternate_column, "alternate_column", watermark && def->delta_column,
			  "delta_type watermark and a delta_column");
	only_with(def, def->lookback, "lookback", watermark || temporal, "delta_type watermark or temporal");
	only_with(def, OidIsValid(def->history_table), "history_table", temporal, "delta_type temporal");
	only_with(def, def->period_columns, "period_columns", temporal, "delta_type temporal");
	only_with(def, def->queued_only, "queued_only", IS(delta_type, "run_id"), "delta_type run_id");
	contradiction(def, def->delta_column && def->delta_expression,
				  "delta_column and delta_expression exclude each other", "Remove one of them.");
	contradiction(def, def->skip_initial_load && IS(delta_type, "full"),
				  "skip_initial_load needs a position, which delta_type full does not have",
				  "Remove skip_initial_load, or choose another delta_type.");
}

static void
check_writing(const Definition *def)
{
	bool command = IS(write_mode, "command");
	bool by_key = IS(write_mode, "merge") || IS(write_mode, "history");

	only_with(def, def->command, "command", command, "write_mode command");
	only_with(def, def->ignore_changes, "ignore_changes", by_key, "write_mode merge or history");
	contradiction(def, command && !def->command, "write_mode command needs a command",
				  "Set command to the SQL to run.");
	contradiction(
		def, by_key && !def->key_columns,
		psprintf(
			"write_mode %s needs a key, and neither source nor target has a primary key that the load copies",
			def->write_mode),
		"Set key_columns, or use write_mode append.");
	contradiction(def, command && def->target_filter, "target_filter has no effect on a command",
				  "Put the condition into the command.");
	contradiction(def, IS(write_mode, "replace") && def->batch_size,
				  "with batch_size, readers would see write_mode replace half done",
				  "Remove batch_size, or use write_mode merge.");
	contradiction(def,
				  IS(write_mode, "history") && IS(delta_type, "temporal") &&
					  (def->ignore_changes || def->order_by || IS(deletes, "ignore")),
				  "history from a temporal source keeps the source's own periods",
				  "Remove ignore_changes, order_by and deletes => 'ignore'.");
}

static void
check_deleting(const Definition *def)
{
	bool always = IS(deletes, "delete") || IS(deletes, "mark");
	bool seen = IS(delta_type, "trigger") || IS(delta_type, "temporal");
	char *setting = psprintf("deletes => '%s'", def->deletes);

	contradiction(def, IS(write_mode, "replace") && !IS(deletes, "auto") && !IS(deletes, "delete"),
				  psprintf("%s contradicts write_mode replace, which empties the target", setting),
				  "Remove deletes, or use write_mode merge.");
	contradiction(def, always && !def->key_columns && !IS(write_mode, "replace"),
				  psprintf("%s needs a key", setting), "Set key_columns.");
	contradiction(def, always && !seen && IS(subset, "delta"),
				  psprintf("%s goes by absent keys, which mean nothing under subset => 'delta'", setting),
				  "Remove one of the two, or use delta_type trigger.");
	contradiction(def, always && !seen && IS(write_mode, "command"),
				  psprintf("%s compares keys with the target, which a command does not allow", setting),
				  "Use delta_type trigger or temporal, whose deletes reach the command.");
	contradiction(def, def->max_delete_fraction && (IS(write_mode, "command") || IS(deletes, "ignore")),
				  "max_delete_fraction has no effect with a command or with deletes => 'ignore'",
				  "Remove max_delete_fraction.");
}

/* The options that say when and how fast, not what. They can be changed while source or target is out of
 * order. */
void
options_check_operation(const Definition *def)
{
	int workers = pg_strtoint32(def->workers);

	if (workers < 1 || workers > MAX_RANGE_WORKERS)
		option_error(def->name, psprintf("Use 1 to %d.", MAX_RANGE_WORKERS), "workers is out of range");
	if (def->batch_size && strtoi64(def->batch_size, NULL, 10) < 1)
		option_error(def->name, "Use NULL for no limit.", "batch_size must be at least 1");
	if (def->max_delete_fraction)
	{
		double fraction = DatumGetFloat8(text_to_datum(def->max_delete_fraction, FLOAT8OID));

		if (!(fraction >= 0 && fraction <= 1))
			option_error(def->name, "Write 10% as 0.1.", "max_delete_fraction must be between 0 and 1");
	}
	if (def->schedule && interval_microseconds(DatumGetIntervalP(text_to_datum(def->schedule, INTERVALOID))) <
							 MIN_SCHEDULE_MS * INT64CONST(1000))
		option_error(def->name, "Use NULL for no schedule.", "schedule must be at least %d ms",
					 MIN_SCHEDULE_MS);
	check_reading(def);
}

/* After the defaults are filled in. */
void
options_check(const Definition *def)
{
	options_check_operation(def);
	check_writing(def);
	check_deleting(def);
}
