/*
 * How connections reach the workers.
 *
 * One worker accepts them all, and passes each to the worker with the fewest. The kernel's own
 * sharing of a port goes by hash, and would turn clients away from a full worker while others
 * have room. A worker's mailbox is a Unix socket in a directory that backups leave out.
 */
#include "postgres.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "pgstat.h"
#include "storage/ipc.h"

#include "counters.h"
#include "resp_listener.h"
#include "resp_workers.h"
#include "settings.h"

#define SOCKET_FLAGS (SOCK_NONBLOCK | SOCK_CLOEXEC)
/* So that a flood of connections leaves time for the clients that are in. */
#define ACCEPTS_PER_TURN 8

/* One byte, with a file descriptor beside it. */
typedef struct Letter
{
	struct msghdr message;
	struct iovec part;
	char byte;
	union
	{
		size_t alignment;
		char bytes[CMSG_SPACE(sizeof(int))];
	} control;
} Letter;

static struct cmsghdr *
letter_init(Letter *letter)
{
	*letter = (Letter){
		.message.msg_iov = &letter->part,
		.message.msg_iovlen = 1,
		.message.msg_control = letter->control.bytes,
		.message.msg_controllen = sizeof(letter->control),
		.part = {&letter->byte, 1},
	};
	return (struct cmsghdr *) letter->control.bytes;
}

static struct sockaddr_un
mailbox_address(int worker)
{
	struct sockaddr_un address = {.sun_family = AF_UNIX};

	snprintf(address.sun_path, sizeof(address.sun_path), PG_STAT_TMP_DIR "/pg_local_cache.%d",
			 worker);
	return address;
}

static void
remove_mailbox(int code, Datum worker)
{
	unlink(mailbox_address(DatumGetInt32(worker)).sun_path);
}

int
mailbox_open(int worker)
{
	struct sockaddr_un address = mailbox_address(worker);
	int mailbox = socket(AF_UNIX, SOCK_DGRAM | SOCKET_FLAGS, 0);

	unlink(address.sun_path);
	if (mailbox < 0 || bind(mailbox, (struct sockaddr *) &address, sizeof(address)) < 0)
		ereport(FATAL, errcode_for_socket_access(),
				errmsg("could not create socket \"%s\": %m", address.sun_path));
	on_proc_exit(remove_mailbox, Int32GetDatum(worker));
	return mailbox;
}

/* The next connection that has been passed to this worker, or -1. */
int
mailbox_receive(int mailbox)
{
	Letter letter;
	struct cmsghdr *control = letter_init(&letter);
	int connection = -1;

	if (recvmsg(mailbox, &letter.message, MSG_CMSG_CLOEXEC) < 0)
		return -1;
	if (control->cmsg_type == SCM_RIGHTS)
		memcpy(&connection, CMSG_DATA(control), sizeof(int));
	else /* this process had no descriptor left for it */
		pg_atomic_fetch_sub_u32(&this_worker->clients, 1);
	return connection;
}

static bool
pass_on(int mailbox, int worker, int connection)
{
	struct sockaddr_un address = mailbox_address(worker);
	Letter letter;
	struct cmsghdr *control = letter_init(&letter);

	letter.message.msg_name = &address;
	letter.message.msg_namelen = sizeof(address);
	control->cmsg_level = SOL_SOCKET;
	control->cmsg_type = SCM_RIGHTS;
	control->cmsg_len = CMSG_LEN(sizeof(int));
	memcpy(CMSG_DATA(control), &connection, sizeof(int));
	return sendmsg(mailbox, &letter.message, 0) == 1;
}

int
listener_open(void)
{
	struct addrinfo hints = {.ai_flags = AI_NUMERICHOST | AI_PASSIVE, .ai_socktype = SOCK_STREAM};
	struct addrinfo *address;

	if (getaddrinfo(settings.bind_address, psprintf("%d", settings.port), &hints, &address) != 0)
		ereport(FATAL, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("pg_local_cache.bind_address \"%s\" is not an IP address",
					   settings.bind_address));

	int listener = socket(address->ai_family, SOCK_STREAM | SOCKET_FLAGS, 0);

	/* Connections inherit TCP_NODELAY. */
	if (listener < 0 ||
		setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0 ||
		setsockopt(listener, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) < 0 ||
		bind(listener, address->ai_addr, address->ai_addrlen) < 0 ||
		listen(listener, SOMAXCONN) < 0)
		ereport(FATAL, errcode_for_socket_access(),
				errmsg("pg_local_cache could not listen on %s, port %d: %m", settings.bind_address,
					   settings.port));
	freeaddrinfo(address);
	return listener;
}

void
listener_reject(int socket)
{
	static const char reply[] = "-ERR max number of clients reached\r\n";
	char unread[1024];

	/* Closing with input unread would reset the connection, and take the reply with it. */
	(void) recv(socket, unread, sizeof(unread), 0);
	(void) send(socket, reply, sizeof(reply) - 1, MSG_NOSIGNAL);
	close(socket);
	counter_add(COUNTER_rejected_connections, 1);
	counter_add(COUNTER_client_limit_rejections, 1);
}

/*
 * A mailbox holds only a few letters, and its worker may be waiting for a lock. A connection that
 * cannot be passed on yet is kept, and no other accepted until it has been. True while one is.
 */
bool
listener_accept(int listener, int mailbox)
{
	static int kept = -1;

	for (int i = 0; i < ACCEPTS_PER_TURN; i++)
	{
		int connection = kept >= 0 ? kept : accept4(listener, NULL, NULL, SOCKET_FLAGS);

		kept = -1;
		if (connection < 0)
			break;

		int worker = workers_admit_client();

		if (worker < 0)
			listener_reject(connection);
		else if (pass_on(mailbox, worker, connection))
			close(connection);
		else
		{
			pg_atomic_fetch_sub_u32(&workers[worker].clients, 1);
			kept = connection;
			break;
		}
	}
	return kept >= 0;
}
