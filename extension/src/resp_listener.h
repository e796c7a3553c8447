/*
 * How connections reach the workers.
 */
#ifndef LOCAL_CACHE_RESP_LISTENER_H
#define LOCAL_CACHE_RESP_LISTENER_H

#define LISTENING_WORKER 0

extern int listener_open(void);
extern bool listener_accept(int listener, int mailbox);
extern void listener_reject(int socket);

extern int mailbox_open(int worker);
extern int mailbox_receive(int mailbox);

#endif
