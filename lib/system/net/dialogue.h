/* The public methods that take a stream of requests. */
#ifndef LATTICE_SYSTEM_NET_DIALOGUE_H
#define LATTICE_SYSTEM_NET_DIALOGUE_H

#include "core/message/message.h"
#include "lattice/v1/forward.pb-c.h"

#define PB_TO_PORT(KIND, ...) \
    PB_OF_KIND(ForwardInput, forward_input, PB_KIND(FORWARD_INPUT, KIND), __VA_ARGS__)
#define PB_FROM_PORT(KIND, ...) \
    PB_OF_KIND(ForwardOutput, forward_output, PB_KIND(FORWARD_OUTPUT, KIND), __VA_ARGS__)

/* protobuf-c's descriptors do not say. */
static inline bool lattice__is_dialogue(const ProtobufCMethodDescriptor *method)
{
    return method->input == PB_TYPE(step_input) || method->input == PB_TYPE(forward_input);
}

#endif
