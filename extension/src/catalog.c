/*
 * Small dealings with PostgreSQL's catalog that several files share.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_language.h"
#include "catalog/pg_proc.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/syscache.h"

#include "catalog.h"

Caller
become_superuser(void)
{
	Caller caller;

	GetUserIdAndSecContext(&caller.user, &caller.security_context);
	SetUserIdAndSecContext(BOOTSTRAP_SUPERUSERID,
						   caller.security_context | SECURITY_LOCAL_USERID_CHANGE);
	return caller;
}

void
become_caller_again(Caller caller)
{
	SetUserIdAndSecContext(caller.user, caller.security_context);
}

bool
function_has_symbol(Oid function, const char *symbol)
{
	HeapTuple row = SearchSysCache1(PROCOID, ObjectIdGetDatum(function));
	bool has_it = false;
	bool is_null;

	if (!row)
		return false;
	if (((Form_pg_proc) GETSTRUCT(row))->prolang == ClanguageId)
		has_it = strcmp(TextDatumGetCString(
							SysCacheGetAttr(PROCOID, row, Anum_pg_proc_prosrc, &is_null)),
						symbol) == 0;
	ReleaseSysCache(row);
	return has_it;
}
