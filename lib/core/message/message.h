/* Protobuf messages: short names for the generated types, and safe packing and unpacking. */
#ifndef LATTICE_CORE_MESSAGE_MESSAGE_H
#define LATTICE_CORE_MESSAGE_MESSAGE_H

#include <stdbool.h>

#include <lattice/error.h>

#include "base/arena.h"
#include "base/buffer.h"
#include "lattice/v1/cluster.pb-c.h"
#include "lattice/v1/history.pb-c.h"
#include "lattice/v1/impact.pb-c.h"
#include "lattice/v1/member.pb-c.h"
#include "lattice/v1/policy.pb-c.h"
#include "lattice/v1/quorum.pb-c.h"
#include "lattice/v1/state.pb-c.h"

#define PB(Type) Lattice__V1__##Type
#define PB_INIT(TYPE) LATTICE__V1__##TYPE##__INIT
#define PB_TYPE(type) (&lattice__v1__##type##__descriptor)
#define PB_ENUM(TYPE, VALUE) LATTICE__V1__##TYPE##__##TYPE##_##VALUE
/* Which member of the oneof `kind` is set. */
#define PB_KIND(TYPE, MEMBER) LATTICE__V1__##TYPE##__KIND_##MEMBER
/* The case of an optional field, which is a oneof of one member, when it is set. */
#define PB_HAS(TYPE, FIELD) LATTICE__V1__##TYPE##__HAS_##FIELD##_##FIELD

/* A message whose oneof `kind` is set, as in PB_COMMAND(START, .start = &start). */
#define PB_OF_KIND(Type, type, kind, ...) \
    ((PB(Type)){ .base.descriptor = PB_TYPE(type), .kind_case = (kind), __VA_ARGS__ })
#define PB_COMMAND(KIND, ...) PB_OF_KIND(Command, command, PB_KIND(COMMAND, KIND), __VA_ARGS__)
#define PB_TO_AGENT(KIND, ...) \
    PB_OF_KIND(ServerMessage, server_message, PB_KIND(SERVER_MESSAGE, KIND), __VA_ARGS__)
#define PB_TO_SERVER(KIND, ...) \
    PB_OF_KIND(AgentMessage, agent_message, PB_KIND(AGENT_MESSAGE, KIND), __VA_ARGS__)
#define PB_PACKET(KIND, ...) \
    PB_OF_KIND(StepPacket, step_packet, PB_KIND(STEP_PACKET, KIND), __VA_ARGS__)

/* The bytes of a fixed-size object, and the inverse, which is false if their sizes differ. */
#define PB_BYTES_OF(object) ((ProtobufCBinaryData){ sizeof(object), (uint8_t *)&(object) })
#define PB_COPY_BYTES(object, bytes) lattice__bytes_copy(&(object), sizeof(object), bytes)
bool lattice__bytes_copy(void *object, size_t size, ProtobufCBinaryData bytes);

/* These lend a caller's text, or list ended by NULL, to a message. Both accept NULL. */
char *lattice__text_field(const char *text);
char **lattice__list_field(const char *const *list, size_t *count);

/* An empty message in an arena; NULL when memory runs out. */
void *lattice__message_new(struct lattice__arena *arena, const ProtobufCMessageDescriptor *type);

/* Sets `*(Type **)out`. The arena's limit bounds what hostile bytes can make it allocate. */
lattice_status lattice__message_unpack(struct lattice__arena *arena,
                                       const ProtobufCMessageDescriptor *type, const void *bytes,
                                       size_t size, void *out, lattice_error *error);
void lattice__message_pack(const void *message, struct lattice__buffer *buffer);

/* A deep copy in an arena; NULL, with `arena->failed` set, when memory runs out. */
void *lattice__message_copy(struct lattice__arena *arena, const void *message);
/* A deep copy that lives outside any arena; NULL when memory runs out. */
void *lattice__message_clone(const void *message);
/* Releases a clone. Accepts NULL. */
void lattice__message_free(void *message);
static inline void lattice__message_free_at_exit(void *address)
{
    lattice__message_free(lattice__move(address));
}

/* Refuses what protobuf-c lets through from a peer: text that is not UTF-8, enum values without a
 * name, NaN and infinities, and fields that this release does not know and so would ignore. */
lattice_status lattice__message_check(const void *message, lattice_error *error);

/* Gives each unset field of `message` the value that it has in `defaults`, sharing its memory. */
void lattice__message_fill(void *message, const void *defaults);
/* Adds to each map that `message` has the keys that only the same map of `defaults` has. */
lattice_status lattice__message_merge_maps(struct lattice__arena *arena, void *message,
                                           const void *defaults, lattice_error *error);

/* Whether two messages pack to the same bytes. False also when memory runs out. */
bool lattice__message_equal(const void *a, const void *b);

#endif
