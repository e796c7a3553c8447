/*
 * Small dealings with PostgreSQL's catalog that several files share.
 */
#ifndef LOCAL_CACHE_CATALOG_H
#define LOCAL_CACHE_CATALOG_H

typedef struct Caller
{
	Oid user;
	int security_context;
} Caller;

/* What runs between these two must call nobody's code. After an error PostgreSQL switches back. */
extern Caller become_superuser(void);
extern void become_caller_again(Caller caller);

/* Only a superuser can make a C function, so its symbol is proof of origin. */
extern bool function_has_symbol(Oid function, const char *symbol);

#endif
