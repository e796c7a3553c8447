/*
 * The token that RESP clients authenticate with.
 *
 * The file is read for every attempt, so replacing it rotates the token at once.
 */
#include "postgres.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "resp_token.h"
#include "settings.h"

#define MAX_TOKEN_LENGTH 1024

/* Zero-padded, so that comparing takes as long whatever the token. */
typedef struct Token
{
	int length;
	char bytes[MAX_TOKEN_LENGTH + 3];
} Token;

static const char *
read_file(const char *path, Token *token)
{
	/* Without O_NONBLOCK a named pipe would hold the worker up. */
	int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	const char *problem = NULL;
	struct stat status;

	if (file < 0)
		return "pg_local_cache.auth_token_file cannot be opened";
	if (fstat(file, &status) < 0 || !S_ISREG(status.st_mode) || status.st_uid != geteuid() ||
		(status.st_mode & 07177) != 0)
		problem = "pg_local_cache.auth_token_file must be a regular file of the server's account, "
				  "with mode 0400 or 0600";
	else if ((token->length = read(file, token->bytes, sizeof(token->bytes))) < 0)
		problem = "pg_local_cache.auth_token_file cannot be read";
	close(file);

	while (token->length > 0 && strchr("\r\n", token->bytes[token->length - 1]))
		token->bytes[--token->length] = '\0';
	return problem;
}

static const char *
read_token(Token *token)
{
	const char *problem = NULL;

	*token = (Token){0};
	if (*settings.auth_token_file)
		problem = read_file(settings.auth_token_file, token);
	else if (*settings.auth_token)
		token->length = strlcpy(token->bytes, settings.auth_token, sizeof(token->bytes));
	else
		problem = "pg_local_cache.auth_token_file is not set";

	if (!problem && (token->length == 0 || token->length > MAX_TOKEN_LENGTH))
		problem = "the token must have 1 to " CppAsString2(MAX_TOKEN_LENGTH) " bytes";
	return problem;
}

const char *
token_problem(void)
{
	Token token;
	const char *problem = read_token(&token);

	explicit_bzero(&token, sizeof(token));
	return problem;
}

bool
token_matches(Slice offered)
{
	Token token;
	const char *problem = read_token(&token);
	volatile int difference = offered.length ^ token.length;

	for (int i = 0; i < Min(offered.length, MAX_TOKEN_LENGTH); i++)
		difference |= offered.bytes[i] ^ token.bytes[i];
	explicit_bzero(&token, sizeof(token));

	if (problem)
		ereport(LOG, errmsg("pg_local_cache refuses all RESP clients: %s", problem));
	return !problem && difference == 0;
}
