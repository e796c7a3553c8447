/*
 * Recognising a query that reads one attached table by primary key.
 *
 * Only what is understood is accepted. The tests run from cheap to dear, because every query in
 * the database pays for those that it passes.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "access/xlog.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/planmain.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/typcache.h"

#include "compat.h"
#include "mapping.h"
#include "recognize.h"

typedef struct Recognizer
{
	Relation relation;
	Mapping mapping;
	ParamListInfo parameters;
	KeyedQuery *keyed;
	Node *values[MAX_KEY_COLUMNS];
	List *other_conditions;
	const char *problem;
} Recognizer;

static const char *
shape_problem(Query *query, int cursor_options)
{
	if (query->commandType != CMD_SELECT || query->utilityStmt)
		return "it is not a SELECT";
	if (list_length(query->rtable) != 1 || list_length(query->jointree->fromlist) != 1 ||
		linitial_node(RangeTblEntry, query->rtable)->rtekind != RTE_RELATION || query->cteList ||
		query->setOperations || query->hasSubLinks)
		return "it is not a plain read of one table, without joins, subqueries or grouping";
	if (!query->jointree->quals)
		return "it has no WHERE clause";
	if (query->hasAggs || query->hasWindowFuncs || query->windowClause || query->groupClause ||
		query->groupingSets || query->havingQual || query->distinctClause)
		return "it aggregates, groups, or uses DISTINCT or a window";
	if (query->hasTargetSRFs)
		return "it calls a set-returning function";
	if (query->rowMarks)
		return "it locks rows";
	if (query->limitOption == LIMIT_OPTION_WITH_TIES)
		return "it uses WITH TIES";
	if (cursor_options & (CURSOR_OPT_FAST_PLAN | CURSOR_OPT_SCROLL | CURSOR_OPT_HOLD))
		return "it belongs to a declared cursor";

	RangeTblEntry *table = linitial(query->rtable);

	if (table->tablesample)
		return "it samples the table";
	if (table->securityQuals || query->hasRowSecurity)
		return "row-level security applies to it";
	return NULL;
}

/* The scan takes integers of any width, so a cast that only widens one is wasted work. */
static Node *
without_widening(Node *node)
{
	while (node && IsA(node, FuncExpr) &&
		   (((FuncExpr *) node)->funcid == F_INT8_INT4 ||
			((FuncExpr *) node)->funcid == F_INT8_INT2 ||
			((FuncExpr *) node)->funcid == F_INT4_INT2))
		node = linitial(((FuncExpr *) node)->args);
	return node;
}

/* The position in the key of the column that this expression is, or -1. */
static int
key_position(const PrimaryKey *key, Node *node)
{
	node = without_relabeling(node);
	return IsA(node, Var) ? key_position_of(key, ((Var *) node)->varattno) : -1;
}

/* The key position that "column = value" would bind, if the index means the same by that. */
static int
position_bound(Recognizer *self, Node *column, Node *value, Oid function, Oid collation)
{
	const PrimaryKey *key = &self->mapping.key;
	int position = key_position(key, column);

	if (position < 0 || self->values[position] ||
		key_kind_of_equality(function) != key->columns[position].kind ||
		collation != key->columns[position].collation || contain_var_clause(value))
		return -1;
	return position;
}

static bool
bind_equality(Recognizer *self, OpExpr *operation)
{
	for (int side = 0; side < 2 && list_length(operation->args) == 2; side++)
	{
		Node *value = list_nth(operation->args, 1 - side);
		int position = position_bound(self, list_nth(operation->args, side), value,
									  operation->opfuncid, operation->inputcollid);

		if (position >= 0)
		{
			self->values[position] = value;
			return true;
		}
	}
	return false;
}

static bool
bind_batch(Recognizer *self, ScalarArrayOpExpr *operation)
{
	Node *array = lsecond(operation->args);
	int position = position_bound(self, linitial(operation->args), array, operation->opfuncid,
								  operation->inputcollid);

	if (position < 0 || !operation->useOr || self->keyed->scan.batch_column != NO_BATCH)
		return false;

	self->values[position] = array;
	self->keyed->scan.batch_column = position;
	return true;
}

/* Bind what equalities can, and collect the other conditions. */
static void
split_conditions(Recognizer *self, Node *condition)
{
	ListCell *cell;

	check_stack_depth();
	if (is_andclause(condition))
		foreach (cell, ((BoolExpr *) condition)->args)
			split_conditions(self, lfirst(cell));
	else if (!IsA(condition, OpExpr) || !bind_equality(self, (OpExpr *) condition))
		self->other_conditions = lappend(self->other_conditions, condition);
}

static bool
bind_key(Recognizer *self, Node *conditions)
{
	ListCell *cell;

	memset(self->values, 0, sizeof(self->values));
	self->other_conditions = NIL;
	self->keyed->scan.batch_column = NO_BATCH;

	split_conditions(self, conditions);
	foreach (cell, self->other_conditions)
		if (IsA(lfirst(cell), ScalarArrayOpExpr) && bind_batch(self, lfirst(cell)))
			self->other_conditions = foreach_delete_current(self->other_conditions, cell);

	for (int i = 0; i < self->mapping.key.column_count; i++)
		if (!self->values[i])
			return false;
	return true;
}

/* Note the columns that an expression uses. True if a cached row cannot stand in for them. */
static bool
inspect(Node *node, Recognizer *self)
{
	if (!node)
		return false;
	if (IsA(node, Var))
	{
		AttrNumber attnum = ((Var *) node)->varattno;
		int *needed = &self->keyed->scan.columns_needed;

		*needed = Max(*needed, attnum == 0 ? MaxHeapAttributeNumber : attnum);
		if (attnum < 0)
			self->problem = "it uses a system column";
		return attnum < 0;
	}
	if (IsA(node, FuncExpr) && reveals_storage(((FuncExpr *) node)->funcid))
	{
		self->problem = "it asks how a value is stored";
		return true;
	}
	return expression_tree_walker(node, inspect, self);
}

/* Whether planning would leave this as it is, and make the plan depend on nothing. */
static bool
is_trivial(Recognizer *self, Node *node)
{
	node = without_relabeling(node);
	switch (nodeTag(node))
	{
		case T_Var:
			return ((Var *) node)->varattno > 0 &&
				   TupleDescAttr(RelationGetDescr(self->relation), ((Var *) node)->varattno - 1)
						   ->attgenerated != ATTRIBUTE_GENERATED_VIRTUAL;
		case T_Const:
			return ((Const *) node)->consttype != REGCLASSOID &&
				   ((Const *) node)->consttype != OIDOID;
		case T_Param:
			return true;
		default:
			return false;
	}
}

/*
 * expression_planner_with_deps, but knowing the parameters' values as the standard planner would:
 * a query may count on one to spare another part of it from being evaluated.
 */
static Node *
simplify(Recognizer *self, Node *node)
{
	KeyedQuery *keyed = self->keyed;
	PlannerGlobal global = {
		.type = T_PlannerGlobal,
		.boundParams = self->parameters,
		.relationOids = keyed->relation_oids,
		.invalItems = keyed->invalidation_items,
	};
	PlannerInfo root = {.type = T_PlannerInfo, .glob = &global};

	node = eval_const_expressions(&root, expand_generated_columns_in_expr(node, self->relation, 1));
	fix_opfuncids(node);
	extract_query_dependencies_walker(node, &root);
	keyed->relation_oids = global.relationOids;
	keyed->invalidation_items = global.invalItems;

	if (contain_volatile_functions(node))
		self->problem = "it calls a volatile function";
	return node;
}

/* Do to an expression what the standard planner would, and check what that leaves. */
static Node *
prepare(Recognizer *self, Node *node)
{
	if (!node || self->problem)
		return node;
	if (!is_trivial(self, node))
		node = simplify(self, node);
	inspect(node, self);
	return node;
}

/*
 * A key column's value as the scan takes it, or NULL if it needs simplifying. An IN list stays a
 * list: building an array only to take it apart costs more than the lookups.
 */
static Node *
plain_value(Recognizer *self, Node *value)
{
	List *elements = NIL;
	ListCell *cell;

	value = without_widening(value);
	if (!IsA(value, ArrayExpr) || ((ArrayExpr *) value)->multidims)
		return is_trivial(self, value) ? value : NULL;

	foreach (cell, ((ArrayExpr *) value)->elements)
	{
		elements = lappend(elements, without_widening(lfirst(cell)));
		if (!is_trivial(self, llast(elements)))
			return NULL;
	}
	return (Node *) elements;
}

static Cost
cost_per_row(Node *condition)
{
	QualCost cost;

	cost_qual_eval_node(&cost, condition, NULL);
	return cost.per_tuple;
}

static bool
is_equality(Node *condition)
{
	return is_opclause(condition) && list_length(((OpExpr *) condition)->args) == 2 &&
		   op_mergejoinable(((OpExpr *) condition)->opno, exprType(get_leftop(condition)));
}

/*
 * PostgreSQL tests cheap conditions first, and among equally dear ones equalities last. Queries
 * rely on that order when one condition guards another.
 */
static bool
is_tested_before(Node *condition, Node *earlier)
{
	Cost difference = cost_per_row(condition) - cost_per_row(earlier);

	return difference < 0 || (difference == 0 && is_equality(earlier) && !is_equality(condition));
}

static void
add_condition(KeyedQuery *keyed, Node *condition)
{
	int position = list_length(keyed->filters);

	if (!contain_var_clause(condition))
	{
		keyed->gates = lappend(keyed->gates, condition);
		return;
	}
	while (position > 0 && is_tested_before(condition, list_nth(keyed->filters, position - 1)))
		position--;
	keyed->filters = list_insert_nth(keyed->filters, position, condition);
}

/*
 * Make the scan's key values, filters and gates of a WHERE clause that binds the key. Conditions
 * are simplified together, so that a constant false spares those after it, but plain key values
 * cannot fail and are left out. False if simplifying has unbound the key.
 */
static bool
prepare_conditions(Recognizer *self, Node *where)
{
	ScanSpec *scan = &self->keyed->scan;
	int column_count = self->mapping.key.column_count;
	List *conditions = self->other_conditions;
	ListCell *cell;

	for (int i = 0; i < column_count; i++)
		scan->values = lappend(scan->values, plain_value(self, self->values[i]));

	if (list_member_ptr(scan->values, NULL))
	{
		if (!bind_key(self, (Node *) canonicalize_qual((Expr *) prepare(self, where), false)))
			return false;
		scan->values = NIL;
		for (int i = 0; i < column_count; i++)
			scan->values = lappend(scan->values, without_widening(self->values[i]));
		conditions = self->other_conditions;
	}
	else if (conditions)
		conditions = make_ands_implicit(canonicalize_qual(
			(Expr *) prepare(self, (Node *) make_ands_explicit(conditions)), false));

	foreach (cell, conditions)
		add_condition(self->keyed, lfirst(cell));
	return true;
}

/* PostgreSQL does not sort by what a filter holds constant, and WHERE CURRENT OF can tell. */
static bool
sorts_by_a_constant(const KeyedQuery *keyed, Query *query)
{
	ListCell *clause, *filter;

	foreach (clause, query->sortClause)
	{
		Node *sorted =
			without_relabeling(get_sortgroupclause_expr(lfirst(clause), query->targetList));

		foreach (filter, keyed->filters)
			if (is_equality(lfirst(filter)) &&
				(equal(sorted, without_relabeling(get_leftop(lfirst(filter)))) ||
				 equal(sorted, without_relabeling(get_rightop(lfirst(filter))))))
				return true;
	}
	return false;
}

/* Whether reading the index in one direction gives the order asked for. Sets that direction. */
static bool
index_gives_order(Recognizer *self, Query *query)
{
	ScanSpec *scan = &self->keyed->scan;
	bool direction_is_set = false;
	ListCell *cell;

	foreach (cell, query->sortClause)
	{
		SortGroupClause *clause = lfirst(cell);
		Node *expression = get_sortgroupclause_expr(clause, query->targetList);
		int position = IsA(expression, Var) ? key_position(&self->mapping.key, expression) : -1;

		if (position < 0)
			return false;

		TypeCacheEntry *type =
			lookup_type_cache(exprType(expression), TYPECACHE_LT_OPR | TYPECACHE_GT_OPR);

		if (clause->sortop != type->lt_opr && clause->sortop != type->gt_opr)
			return false;
		if (position == scan->batch_column && !direction_is_set)
		{
			scan->descending = clause->sortop == type->gt_opr;
			direction_is_set = true;
		}
	}
	return true;
}

/* PostgreSQL may put such work off until after the sort, and never do it for a row that is cut. */
static bool
is_postponed(const KeyedQuery *keyed, const TargetEntry *target)
{
	return keyed->needs_sort && keyed->needs_limit && !target->ressortgroupref &&
		   cost_per_row((Node *) target->expr) > 10 * cpu_operator_cost;
}

static void
prepare_targets(Recognizer *self, Query *query)
{
	KeyedQuery *keyed = self->keyed;
	ListCell *cell;

	keyed->targets = list_copy(query->targetList);
	foreach (cell, keyed->targets)
	{
		TargetEntry *target = lfirst(cell);

		/* It was there only to sort by. */
		if (target->resjunk && !keyed->needs_sort)
		{
			keyed->targets = foreach_delete_current(keyed->targets, cell);
			continue;
		}

		Expr *expression = (Expr *) prepare(self, (Node *) target->expr);

		if (expression == target->expr)
			continue;
		lfirst(cell) = target = flatCopyTargetEntry(target);
		target->expr = expression;
		if (is_postponed(keyed, target))
			self->problem = "it sorts, limits and computes a costly column";
	}
}

static const char *
recognize_on_table(Recognizer *self, Query *query)
{
	KeyedQuery *keyed = self->keyed;
	ScanSpec *scan = &keyed->scan;

	if (!self->relation->trigdesc)
		return "the table is not attached";
	mapping_get(self->relation, &self->mapping);
	if (!self->mapping.cacheable)
		return self->mapping.attached ? "the table is not served" : "the table is not attached";
	if (!bind_key(self, query->jointree->quals))
		return "it does not compare every primary-key column with a value by =, or one by IN or ANY";
	if (!mapping_index_is_usable(&self->mapping))
		return "the primary key is newer than a running transaction";
	if (!RelationIsPermanent(self->relation) && RecoveryInProgress())
		return "an unlogged table cannot be read during recovery";

	if (!prepare_conditions(self, query->jointree->quals))
		return self->problem ? self->problem : "its WHERE clause can never be true";

	keyed->needs_sort = !index_gives_order(self, query);
	if (keyed->needs_sort && sorts_by_a_constant(keyed, query))
		return "it sorts by a column that it compares by =";

	/* A Limit node takes only bigint. */
	keyed->needs_limit =
		(keyed->needs_sort || keyed->gates) && (query->limitCount || query->limitOffset);
	scan->limit =
		prepare(self, keyed->needs_limit ? query->limitCount : without_widening(query->limitCount));
	scan->offset = prepare(self, keyed->needs_limit ? query->limitOffset
													: without_widening(query->limitOffset));
	scan->key_signature = self->mapping.key.signature;
	prepare_targets(self, query);
	return self->problem;
}

const char *
recognize(Query *query, int cursor_options, ParamListInfo parameters, KeyedQuery *keyed)
{
	const char *problem = shape_problem(query, cursor_options);

	if (problem)
		return problem;

	Oid relid = linitial_node(RangeTblEntry, query->rtable)->relid;
	/* The parser or the plan cache has locked it. */
	Recognizer self = {
		.relation = table_open(relid, NoLock), .parameters = parameters, .keyed = keyed};

	*keyed = (KeyedQuery){.relid = relid};
	problem = recognize_on_table(&self, query);
	table_close(self.relation, NoLock);
	return problem;
}
