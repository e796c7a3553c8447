/*
 * What the RESP workers' role may do to an attached table: no more than its mapping needs.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "catalog/pg_namespace.h"
#include "nodes/makefuncs.h"
#include "tcop/utility.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "catalog.h"
#include "compat.h"
#include "reply.h"
#include "settings.h"
#include "worker_grants.h"

#define WRITING (ACL_INSERT | ACL_UPDATE | ACL_DELETE)
#define NEEDED(writable) (ACL_SELECT | ((writable) ? WRITING : 0))

/* InvalidOid if RESP is off, or the role does not exist. */
static Oid
worker_role(void)
{
	return settings.port ? get_role_oid(settings.role, true) : InvalidOid;
}

static AclMode
missing_on_table(Oid relid, Oid role, bool writable)
{
	return NEEDED(writable) & ~pg_class_aclmask(relid, role, NEEDED(writable), ACLMASK_ALL);
}

static bool
may_use_schema(Oid relid, Oid role)
{
	return object_aclcheck(NamespaceRelationId, get_rel_namespace(relid), role, ACL_USAGE) ==
		   ACLCHECK_OK;
}

const char *
worker_grants_problem(Oid relid, bool writable)
{
	Oid role = worker_role();

	if (settings.port && !OidIsValid(role))
		return psprintf("the RESP role \"%s\" does not exist", settings.role);
	if (settings.port && (missing_on_table(relid, role, writable) || !may_use_schema(relid, role)))
		return psprintf("the RESP role \"%s\" lacks privileges on it; reconcile the table",
						settings.role);
	return NULL;
}

/* What the table's owner has granted to the role itself, which is all that can be taken back. */
static AclMode
granted_on_table(Oid relid, Oid role)
{
	HeapTuple row = SearchSysCache1(RELOID, ObjectIdGetDatum(relid));
	Oid owner = ((Form_pg_class) GETSTRUCT(row))->relowner;
	AclMode granted = ACL_NO_RIGHTS;
	bool is_null;
	Datum list = SysCacheGetAttr(RELOID, row, Anum_pg_class_relacl, &is_null);
	Acl *acl = is_null || role == owner ? NULL : DatumGetAclP(list);

	for (int i = 0; acl && i < ACL_NUM(acl); i++)
		if (ACL_DAT(acl)[i].ai_grantee == role && ACL_DAT(acl)[i].ai_grantor == owner)
			granted |= ACLITEM_GET_PRIVS(ACL_DAT(acl)[i]);
	ReleaseSysCache(row);
	return granted;
}

/* As a superuser, because a table's owner need not own its schema. It runs nobody's code. */
static bool
change(bool is_grant, Oid relid, AclMode privileges)
{
	static const struct
	{
		AclMode mode;
		char *name;
	} names[] = {{ACL_USAGE, "usage"},
				 {ACL_SELECT, "select"},
				 {ACL_INSERT, "insert"},
				 {ACL_UPDATE, "update"},
				 {ACL_DELETE, "delete"}};

	if (privileges == ACL_NO_RIGHTS)
		return false;

	GrantStmt *statement = makeNode(GrantStmt);
	RoleSpec *grantee = makeNode(RoleSpec);
	char *schema = get_namespace_name(get_rel_namespace(relid));

	grantee->roletype = ROLESPEC_CSTRING;
	grantee->rolename = settings.role;
	statement->is_grant = is_grant;
	statement->targtype = ACL_TARGET_OBJECT;
	statement->objtype = privileges == ACL_USAGE ? OBJECT_SCHEMA : OBJECT_TABLE;
	statement->objects = privileges == ACL_USAGE
							 ? list_make1(makeString(schema))
							 : list_make1(makeRangeVar(schema, get_rel_name(relid), -1));
	statement->grantees = list_make1(grantee);
	statement->behavior = DROP_RESTRICT;
	for (size_t i = 0; i < lengthof(names); i++)
		if (privileges & names[i].mode)
		{
			AccessPriv *privilege = makeNode(AccessPriv);

			privilege->priv_name = names[i].name;
			statement->privileges = lappend(statement->privileges, privilege);
		}

	PreventCommandIfReadOnly(is_grant ? "GRANT" : "REVOKE");

	Caller caller = become_superuser();

	ExecuteGrantStmt(statement);
	become_caller_again(caller);
	CommandCounterIncrement();
	return true;
}

/* Returns whether anything changed. */
bool
worker_grants_converge(Oid relid, bool writable)
{
	Oid role = worker_role();

	if (!OidIsValid(role))
		return false;

	bool changed = change(true, relid, may_use_schema(relid, role) ? ACL_NO_RIGHTS : ACL_USAGE);

	changed |= change(true, relid, missing_on_table(relid, role, writable));
	changed |= change(false, relid, granted_on_table(relid, role) & WRITING & ~NEEDED(writable));
	return changed;
}

/* USAGE on the schema stays, since other tables may need it. */
void
worker_grants_revoke(Oid relid)
{
	Oid role = worker_role();

	if (OidIsValid(role))
		change(false, relid, granted_on_table(relid, role) & NEEDED(true));
}
