/* The socket to the daemon. Nothing here blocks, raises a signal or prints. One thread only. */
#ifndef DYNAPOWER_CHANNEL_H
#define DYNAPOWER_CHANNEL_H

#include <stdbool.h>
#include <stddef.h>

/* False if the job was given no socket. */
bool channel_configure(void);

/* Sends whichever names the daemon lacks, connecting first if need be. */
bool channel_send_names(const char *names, size_t bytes);

bool channel_send(const void *head, size_t head_bytes, const void *body, size_t body_bytes);

bool channel_connect(void);
void channel_close(void);

#endif
