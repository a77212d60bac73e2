/* Strings and lists of strings. A NULL string stands for SQL's NULL, in lists too. */
#ifndef DELTA_LOAD_UTIL_STRINGS_H
#define DELTA_LOAD_UTIL_STRINGS_H

#define has_text(list, text) (text_position_in(list, text) >= 0)

extern bool same_text(const char *a, const char *b);
extern bool same_texts(const List *a, const List *b);
extern int text_position_in(const List *list, const char *text);
extern bool has_all_texts(const List *list, const List *wanted);
extern List *add_text_once(List *list, const char *text);
extern List *copy_texts(const List *list);
extern char *join_texts(const List *list, const char *separator);
extern char *trimmed(const char *text);
extern char *json_string(const char *text);
extern char *int_text(int64 number);
extern Datum texts_to_array(const List *list);
extern List *array_to_texts(Datum array);
extern char *texts_to_literal(const List *list);
extern List *literal_to_texts(const char *literal);
extern char *datum_to_text(Datum value, Oid type);
extern Datum text_to_datum(const char *text, Oid type);
extern char *required_text_arg(FunctionCallInfo fcinfo, int number, const char *name);
extern bool is_text_argument(FunctionCallInfo fcinfo, int number);
extern int64 interval_microseconds(const Interval *interval);

#endif
