/*
 * A worker's connections: their buffers, their turns and their deadlines.
 *
 * A client whose bytes arrive is served at once, but only as far as the store can answer. For the
 * database it queues, and the worker looks for new arrivals after each slice of such work. So
 * however many writes are blocked, a hit waits for one of them at most.
 */
#include "postgres.h"

#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "lib/ilist.h"
#include "storage/fd.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "counters.h"
#include "resp_clients.h"
#include "resp_commands.h"
#include "resp_listener.h"
#include "resp_tables.h"
#include "resp_workers.h"
#include "settings.h"

#define DATABASE_SLICE_MS 2
/* Neither is longer than idle_timeout_ms. */
#define AUTHENTICATION_MS 5000
#define SLOW_CLIENT_MS 10000
#define LINGER_MS 1000

typedef enum Wait
{
	WAIT_FOR_INPUT,
	WAIT_IN_QUEUE,
	WAIT_FOR_LARGE_OUTPUT, /* also in the queue */
	WAIT_FOR_READER,	   /* it has not taken its replies */
	WAIT_FOR_CLOSE,
} Wait;

typedef struct Client
{
	int socket; /* -1 if the slot is free */
	Wait wait;
	TimestampTz connected_at;
	TimestampTz waiting_since;
	uint32 events;
	dlist_node in_queue;

	char *buffer;
	Slice input; /* what is in the buffer and not yet run */
	bool input_ended;
	Session session;
} Client;

static int poller;
static Client *clients;
static int slot_count;
static dlist_head queue = DLIST_STATIC_INIT(queue);

void
clients_init(int epoll)
{
	poller = epoll;
	slot_count = workers_client_slots();
	clients = MemoryContextAlloc(TopMemoryContext, slot_count * sizeof(Client));
	for (int i = 0; i < slot_count; i++)
		clients[i] = (Client){
			.socket = -1,
			.buffer = MemoryContextAlloc(TopMemoryContext, RESP_MAX_REQUEST + OUTPUT_SIZE),
		};
}

static inline bool
is_queued(Wait wait)
{
	return wait == WAIT_IN_QUEUE || wait == WAIT_FOR_LARGE_OUTPUT;
}

static bool
watch(Client *client, int operation, uint32 events)
{
	struct epoll_event event = {.events = events, .data.fd = client - clients};

	client->events = events;
	return epoll_ctl(poller, operation, client->socket, &event) == 0;
}

static void
drop(Client *client)
{
	if (is_queued(client->wait))
		dlist_delete(&client->in_queue);
	output_release(&client->session.output);
	/* Closing is not enough while the listener still has its own copy of the socket. */
	watch(client, EPOLL_CTL_DEL, 0);
	pg_atomic_fetch_sub_u32(&this_worker->clients, 1);
	close(client->socket);
	ReleaseExternalFD();
	client->socket = -1;
}

void
clients_add(int socket, TimestampTz now)
{
	Client *client = clients;

	while (client < clients + slot_count && client->socket >= 0)
		client++;
	if (client == clients + slot_count || !AcquireExternalFD())
	{
		pg_atomic_fetch_sub_u32(&this_worker->clients, 1);
		listener_reject(socket);
		return;
	}

	*client = (Client){
		.socket = socket,
		.connected_at = now,
		.waiting_since = now,
		.buffer = client->buffer,
		.input.bytes = client->buffer,
	};
	output_init(&client->session.output, client->buffer + RESP_MAX_REQUEST);
	if (!watch(client, EPOLL_CTL_ADD, EPOLLIN))
		drop(client);
}

static void
start_waiting(Client *client, Wait wait, TimestampTz now)
{
	bool has_replies = client->session.output.used > 0;
	uint32 events = (wait == WAIT_FOR_INPUT || wait == WAIT_FOR_CLOSE ? EPOLLIN : 0) |
					(has_replies ? EPOLLOUT : 0);

	/* Nearly always it leaves the queue before the next poll, so two system calls are spared. */
	if (wait == WAIT_IN_QUEUE)
		events |= client->events & EPOLLIN;

	if (wait == WAIT_FOR_READER && client->wait != wait)
		counter_add(COUNTER_output_backpressure_events, 1);
	/* Reading a trickle does not extend the time to take a reply. */
	if (wait != WAIT_FOR_READER || client->wait != wait)
		client->waiting_since = now;

	if (is_queued(client->wait))
		dlist_delete(&client->in_queue);
	if (is_queued(wait))
		dlist_push_tail(&queue, &client->in_queue);
	client->wait = wait;
	if (events != client->events && !watch(client, EPOLL_CTL_MOD, events))
		drop(client);
}

/* Run commands until there is something to wait for. A slice_end of zero forbids the database. */
static Wait
run_turn(Client *client, TimestampTz slice_end)
{
	Session *session = &client->session;
	int allowance = settings.max_pipeline_commands;

	wire_tables_refresh();
	while (!session->ended)
	{
		if (allowance <= 0 || !output_has_room(&session->output))
			return WAIT_IN_QUEUE;

		switch (commands_run(session, &client->input, &allowance, slice_end != 0))
		{
			case COMMAND_INCOMPLETE:
				return client->input_ended ? WAIT_FOR_CLOSE : WAIT_FOR_INPUT;
			case COMMAND_NEEDS_DATABASE:
				return WAIT_IN_QUEUE;
			case COMMAND_NEEDS_LARGE_OUTPUT:
				return WAIT_FOR_LARGE_OUTPUT;
			case COMMAND_USED_DATABASE:
				if (GetCurrentTimestamp() >= slice_end)
					slice_end = 0;
				break;
			case COMMANDS_RAN:
				break;
		}
	}
	return WAIT_FOR_CLOSE;
}

static void
serve(Client *client, TimestampTz now, TimestampTz slice_end)
{
	Output *output = &client->session.output;
	Wait wait = run_turn(client, slice_end);

	MemoryContextReset(CurrentMemoryContext);
	if (slice_end)
		now = GetCurrentTimestamp();
	if (!output_send(output, client->socket) ||
		(wait == WAIT_FOR_CLOSE && client->input_ended && !output->used))
	{
		drop(client);
		return;
	}

	if (output->used > 0)
		wait = WAIT_FOR_READER;
	/* Closing with input unread would reset the connection, and take the last reply with it. */
	if (wait == WAIT_FOR_CLOSE)
		shutdown(client->socket, SHUT_WR);
	start_waiting(client, wait, now);
}

/* False if the connection has failed. */
static bool
receive(Client *client)
{
	Slice *input = &client->input;

	if (client->wait == WAIT_FOR_CLOSE)
		input->length = 0;
	input->bytes = memmove(client->buffer, input->bytes, input->length);

	ssize_t received =
		recv(client->socket, client->buffer + input->length, RESP_MAX_REQUEST - input->length, 0);

	if (received < 0)
		return errno == EAGAIN || errno == EINTR;
	input->length += received;
	client->input_ended = received == 0;
	return true;
}

void
clients_handle(int number, uint32 events, TimestampTz now)
{
	Client *client = &clients[number];
	Output *output = &client->session.output;

	if (client->socket < 0 || (client->wait == WAIT_IN_QUEUE && !(events & (EPOLLERR | EPOLLHUP))))
		return;

	if (client->wait == WAIT_FOR_CLOSE)
	{
		if (!receive(client) || client->input_ended)
			drop(client);
	}
	else if (events & (EPOLLERR | EPOLLHUP) ||
			 (client->wait == WAIT_FOR_READER ? !output_send(output, client->socket)
											  : !receive(client)))
		drop(client);
	else if (output->used == 0)
	{
		/* It has taken all its replies, so any further wait for it is a new one. */
		client->wait = WAIT_FOR_INPUT;
		serve(client, now, 0);
	}
}

static inline bool
can_proceed(const Client *client)
{
	return client->wait == WAIT_IN_QUEUE || output_large_is_free();
}

static Client *
next_in_queue(void)
{
	dlist_iter position;

	dlist_foreach(position, &queue)
	{
		Client *client = dlist_container(Client, in_queue, position.cur);

		if (can_proceed(client))
			return client;
	}
	return NULL;
}

bool
clients_serve_queue(TimestampTz now)
{
	Client *client = next_in_queue();

	if (!client)
		return false;

	TimestampTz slice_end = TimestampTzPlusMilliseconds(now, DATABASE_SLICE_MS);

	/* Even after a slow poll one client gets a turn, and with it one command in the database. */
	do
		serve(client, now, slice_end);
	while ((client = next_in_queue()) && (now = GetCurrentTimestamp()) < slice_end);
	return client != NULL;
}

static bool
has_lasted(TimestampTz since, int limit_ms, TimestampTz now)
{
	return TimestampDifferenceExceeds(since, now, Min(limit_ms, settings.idle_timeout_ms));
}

static void
dismiss(Client *client, const char *reason)
{
	output_error(&client->session.output, "ERR %s", reason);
	output_send(&client->session.output, client->socket);
	drop(client);
}

void
clients_drop_overdue(TimestampTz now)
{
	for (Client *client = clients; client < clients + slot_count; client++)
	{
		if (client->socket < 0)
			continue;

		if (client->wait == WAIT_FOR_READER &&
			has_lasted(client->waiting_since, SLOW_CLIENT_MS, now))
		{
			counter_add(COUNTER_slow_client_drops, 1);
			drop(client);
		}
		else if (client->wait == WAIT_FOR_CLOSE)
		{
			if (has_lasted(client->waiting_since, LINGER_MS, now))
				drop(client);
		}
		else if (!client->session.authenticated &&
				 has_lasted(client->connected_at, AUTHENTICATION_MS, now))
			dismiss(client, "the connection did not authenticate in time");
		else if (client->wait == WAIT_FOR_INPUT &&
				 has_lasted(client->waiting_since, settings.idle_timeout_ms, now))
			drop(client); /* silently, or a pooled client would take the message for a reply */
	}
}
