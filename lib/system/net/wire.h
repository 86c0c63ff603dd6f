/* How messages, statuses and text are written in gRPC and in HTTP. */
#ifndef LATTICE_SYSTEM_NET_WIRE_H
#define LATTICE_SYSTEM_NET_WIRE_H

#include "core/message/message.h"

#define LATTICE__REQUEST_ID_HEADER "idempotency-key"
/* As "authorization", which nghttp2 would send in full with every call. */
#define LATTICE__TOKEN_HEADER "lattice-authorization"
#define LATTICE__VOUCHER_HEADER "lattice-voucher"
#define LATTICE__LEADER_HEADER "lattice-leader"

/* The messages of Attach. */
#define PB_FROM_CLIENT(KIND, ...) \
    PB_OF_KIND(StepInput, step_input, PB_KIND(STEP_INPUT, KIND), __VA_ARGS__)
#define PB_TO_CLIENT(KIND, ...) \
    PB_OF_KIND(StepOutput, step_output, PB_KIND(STEP_OUTPUT, KIND), __VA_ARGS__)

enum {
    LATTICE__DEFAULT_MESSAGE_BYTES = 8 << 20
};

/* What clients may call, ended by NULL. */
extern const ProtobufCServiceDescriptor *const lattice__public_services[];

/* An arena for a peer's message of up to `message_bytes`. Its structs are larger than its bytes. */
struct lattice__arena lattice__message_arena(size_t message_bytes);

void lattice__grpc_write_frame(const void *message, struct lattice__buffer *output);

/* Collects bytes and cuts them into messages. Set `limit_bytes`, and zero the rest. */
struct lattice__grpc_frames {
    struct lattice__buffer bytes;
    size_t taken, limit_bytes;
};
/* Lends the next whole message until the next call, or sets `*message` to NULL. */
lattice_status lattice__grpc_next_frame(struct lattice__grpc_frames *frames, const char **message,
                                        size_t *size, lattice_error *error);

unsigned lattice__grpc_code(lattice_status status);
lattice_status lattice__status_from_grpc_code(unsigned code);
unsigned lattice__http_code(lattice_status status);

/* NULL when memory runs out. */
char *lattice__percent_encode(struct lattice__arena *arena, const char *text);
/* In place. "%00" and malformed escapes stay as they are. */
void lattice__percent_decode(char *text);

#endif
