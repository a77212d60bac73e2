/* Tracing a view: working out which of its rows a change to one of its tables can affect. */
#include "delta_load.h"

#include "trace/trace.h"

Tracing *
trace_view(const TraceRequest *request)
{
	load_error(request->load_name, ERRCODE_FEATURE_NOT_SUPPORTED, "Use another delta type.",
			   "view %s cannot be traced", relation_label(request->view));
}

char *
follow_canonical(const char *load_name, Oid view, const char *follow)
{
	return pstrdup(follow);
}
