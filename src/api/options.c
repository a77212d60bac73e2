/* Cleaning up options, and refusing those that contradict each other. */
#include "delta_load.h"

#include "parser/scansup.h"
#include "utils/float.h"

#include "api/options.h"
#include "catalog/reject.h"
#include "run/registry.h"

static void
check_length(const Definition *def, const char *option, size_t bytes)
{
	if (bytes > MAX_OPTION_BYTES)
		load_error(def->name, ERRCODE_PROGRAM_LIMIT_EXCEEDED, "Move the logic into a view or function.",
				   "%s is longer than %d bytes", option, MAX_OPTION_BYTES);
}

/* Returns the choice that was typed, in any letter case and with a space or hyphen for an underscore. */
static char *
choose(const Definition *def, const char *option, const char *typed, const char *choices)
{
	if (typed == NULL)
		return NULL;

	char *value = downcase_identifier(typed, (int) strlen(typed), false, false);

	for (char *c = value; *c; c++)
		if (*c == ' ' || *c == '-')
			*c = '_';
	if (strstr(psprintf(" %s,", choices), psprintf(" %s,", value)) == NULL)
		option_error(def->name, psprintf("Use one of: %s.", choices), "invalid value for %s: \"%s\"", option,
					 typed);
	return value;
}

/* Checks the size of one option, trims it, and gives it its usual spelling or its fixed default. */
static void
clean_up(Definition *def, const OptionRule *rule)
{
	const char *option = rule->field->name;
	void *member = (char *) def + rule->field->offset;

	if (rule->field->kind == FIELD_LIST)
	{
		List *list = *(List **) member;

		if (has_text(list, NULL))
			option_error(def->name, "Remove the NULL.", "%s contains a NULL", option);
		check_length(def, option, strlen(join_texts(list, "")));
	}
	else if (rule->field->kind == FIELD_TEXT)
	{
		char **text = member;

		if (*text)
			check_length(def, option, strlen(*text));

		/* An empty search_path is a path, and must not become the default. */
		if (text != &def->search_path)
			*text = trimmed(*text);
		if (rule->choices)
			*text = choose(def, option, *text, rule->choices);
		if (*text == NULL && rule->fallback)
			*text = pstrdup(rule->fallback);
	}
}

/* Brings the options into their stored form, and refuses those past a limit. */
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
	each (OptionRule, rule, option_rules())
		clean_up(def, rule);
	def->delta_type = choose(def, "delta_type", def->delta_type, join_texts(reader_names(FOR_ALL), ", "));
	def->write_mode = choose(def, "write_mode", def->write_mode, join_texts(writer_names(FOR_ALL), ", "));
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

/* Raises an error about the options if `found` is true. */
static void
contradiction(const Definition *def, bool found, const char *problem, const char *hint)
{
	if (found)
		option_error(def->name, hint, "%s", problem);
}

/* Returns "a, b or c". */
static char *
alternatives(List *names)
{
	char *last = llast(names);

	if (list_length(names) == 1)
		return last;
	return psprintf("%s or %s", join_texts(list_delete_last(names), ", "), last);
}

/* Refuses an option that neither the delta type nor the write mode would look at. */
static void
check_groups(const Definition *def, const Reader *reader, const Writer *writer)
{
	const Definition none = {0};
	uint32 accepted = reader->options | writer->options;

	if (def->delta_column == NULL)
		accepted &= ~FOR_SECOND_COLUMN;
	each (OptionRule, rule, option_rules())
	{
		if ((accepted & rule->group) == rule->group || record_same_field(rule->field, def, &none))
			continue;

		List *readers = reader_names(rule->group);
		char *condition =
			psprintf("%s %s%s", readers ? "delta_type" : "write_mode",
					 alternatives(readers ? readers : writer_names(rule->group)),
					 rule->group == FOR_SECOND_COLUMN ? " and a delta_column"
													  : (rule->group == FOR_VIEWS ? " on a view" : ""));

		option_error(def->name, psprintf("Remove %s, or use %s.", rule->field->name, condition),
					 "%s works only with %s", rule->field->name, condition);
	}
}

static void
check_reading(const Definition *def, const Reader *reader)
{
	contradiction(def, def->delta_column && def->delta_expression,
				  "delta_column and delta_expression exclude each other", "Remove one of them.");
	contradiction(
		def, def->skip_initial_load && reader->reads_all_rows,
		psprintf("skip_initial_load needs a position, which delta_type %s does not have", reader->name),
		"Remove skip_initial_load, or choose another delta_type.");
}

static void
check_writing(const Definition *def, const Writer *writer, const Policy *policy)
{
	contradiction(def, (writer->options & FOR_COMMAND) && !def->command,
				  psprintf("write_mode %s needs a command", writer->name), "Set command to the SQL to run.");
	contradiction(
		def, writer->finds_by_key && !def->key_columns,
		psprintf(
			"write_mode %s needs a key, and neither source nor target has a primary key that the load copies",
			writer->name),
		"Set key_columns, or use write_mode append.");
	contradiction(def, !writer->writes_target && def->target_filter,
				  "target_filter has no effect on a command", "Put the condition into the command.");
	contradiction(def, writer->empties_target && def->batch_size,
				  psprintf("with batch_size, readers would see write_mode %s half done", writer->name),
				  "Remove batch_size, or use write_mode merge.");
	contradiction(def,
				  policy->keeps_periods &&
					  (def->ignore_changes || def->order_by || same_text(def->deletes, "ignore")),
				  "history from a temporal source keeps the source's own periods",
				  "Remove ignore_changes, order_by and deletes => 'ignore'.");
	contradiction(def, policy->keeps_periods && (def->valid_from || def->first_valid_from),
				  "valid_from and first_valid_from have no effect on the periods of a temporal source",
				  "Remove them, or choose another delta_type.");
	contradiction(def, same_text(def->first_valid_from, "infinity"), "first_valid_from must not be infinity",
				  "Use -infinity, or a time before the earliest fact.");
}

static void
check_deleting(const Definition *def, const Writer *writer, const Policy *policy)
{
	bool ignores = same_text(def->deletes, "ignore");
	bool always = !ignores && !same_text(def->deletes, "auto");
	char *setting = psprintf("deletes => '%s'", def->deletes);

	contradiction(def, writer->empties_target && !policy->deletes_rows,
				  psprintf("%s contradicts write_mode %s, which empties the target", setting, writer->name),
				  "Remove deletes, or use write_mode merge.");
	contradiction(def, always && !def->key_columns && !writer->empties_target && !policy->matches_whole_rows,
				  psprintf("%s needs a key", setting), "Set key_columns.");
	contradiction(def, policy->compares_keys && !policy->general,
				  psprintf("%s goes by absent keys, which mean nothing under subset => 'delta'", setting),
				  "Remove one of the two, or use delta_type trigger.");
	contradiction(def, policy->compares_keys && !writer->writes_target,
				  psprintf("%s compares keys with the target, which a command does not allow", setting),
				  "Use delta_type trigger or temporal, whose deletes reach the command.");
	contradiction(def, def->max_delete_fraction && (!writer->writes_target || ignores),
				  "max_delete_fraction has no effect with a command or with deletes => 'ignore'",
				  "Remove max_delete_fraction.");
}

/* A load that cannot have rejects could not clear those that wait either. */
static void
check_rejecting(const Definition *def)
{
	bool is_command = !writer_named(def->write_mode)->writes_target;

	contradiction(def, def->max_rejects < 0, "max_rejects must not be negative",
				  "Use 0 to have any bad row fail the run.");
	contradiction(def, def->max_rejects > 0 && is_command,
				  "max_rejects would have to run a command many times on parts of the delta",
				  "Remove max_rejects and catch bad rows in the command, or load a staging table first.");
	contradiction(def, def->max_rejects > 0 && def->load_group,
				  "max_rejects would let a group show a state that the source never had",
				  "Remove max_rejects or load_group.");
	contradiction(
		def, (is_command || def->load_group) && has_rejects(def->load_id),
		psprintf("it cannot have a %s while rows wait in rejects", is_command ? "command" : "load_group"),
		"Mend them in the source and run it, or call retry_rejects.");
}

/*
 * Checks the ranges of the options that say when and how fast a load runs. That needs neither source nor
 * target.
 */
void
options_check_operation(const Definition *def)
{
	int workers = pg_strtoint32(def->workers);

	check_rejecting(def);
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
}

/* Refuses options that do not go together. The defaults have been filled in. */
void
options_check(const Definition *def)
{
	const Reader *reader = reader_of(def);
	const Writer *writer = writer_named(def->write_mode);
	Policy policy = policy_of_pair(def, reader, writer);

	options_check_operation(def);
	check_groups(def, reader, writer);
	check_reading(def, reader);
	check_writing(def, writer, &policy);
	check_deleting(def, writer, &policy);
}
