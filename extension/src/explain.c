/*
 * local_cache.explain: whether a query would use the cache, and if not, why.
 */
#include "postgres.h"

#include "tcop/tcopprot.h"
#include "utils/builtins.h"

#include "compat.h"
#include "mapping.h"
#include "recognize.h"
#include "reply.h"
#include "settings.h"

/* Error positions point into the argument, not into the statement that called us. */
static void
report_position_in(void *source)
{
	int position = geterrposition();

	if (position > 0)
	{
		errposition(0);
		internalerrposition(position);
		internalerrquery(source);
	}
}

static const char *
query_problem(char *source)
{
	List *statements = pg_parse_query(source);
	Oid *parameter_types = NULL;
	int parameter_count = 0;
	KeyedQuery keyed;

	if (list_length(statements) != 1)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("explain takes one statement, but was given %d", list_length(statements)));
	if (!IsA(linitial_node(RawStmt, statements)->stmt, SelectStmt))
		return "it is not a SELECT";

	Query *query = parse_analyze_varparams(linitial(statements), source, &parameter_types,
										   &parameter_count, NULL);

	if (server_problem())
		return server_problem();
	if (!settings.sql_cache)
		return "pg_local_cache.sql_cache is off";
	return recognize(llast(pg_rewrite_query(query)), 0, NULL, &keyed);
}

SQL_FUNCTION(pg_local_cache_explain);

Datum
pg_local_cache_explain(PG_FUNCTION_ARGS)
{
	char *source = TextDatumGetCString(PG_GETARG_DATUM(0));
	ErrorContextCallback context = {error_context_stack, report_position_in, source};

	error_context_stack = &context;
	const char *problem = query_problem(source);

	error_context_stack = context.previous;
	return reply_jsonb(
		psprintf("{\"cacheable\": %s, \"reason\": %s}", json_bool(!problem), json_string(problem)));
}
