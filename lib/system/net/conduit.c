/* A frame is four bytes of length and a packet. With a key, each end first sends a nonce. The two
 * give each direction a key of its own, under which frames are sealed by their number. The first
 * frame is empty: it proves the key before the peer can make this end hold anything large. */
#include "system/net/conduit.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <sodium.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "system/net/dial.h"
#include "system/net/wire.h"

enum {
    NONCE_BYTES = 24,
    LENGTH_BYTES = sizeof(uint32_t),
    TAG_BYTES = crypto_aead_chacha20poly1305_ietf_ABYTES,
    READ_BYTES = 64 << 10,
};

struct direction {
    uint8_t key[crypto_aead_chacha20poly1305_ietf_KEYBYTES];
    uint64_t frames;
};

struct lattice__conduit {
    struct lattice__conduit_options options;
    struct lattice__dial *dial;
    struct lattice__watch *watch;
    struct lattice__timer *patience;
    struct lattice__task turn;
    int fd;

    struct lattice__buffer input, output;
    size_t taken, sent; /* Of those. */
    size_t ready;       /* Of `output`: what follows awaits its seal. */
    const char *cause;  /* Why nothing more will come. */
    bool is_paused, is_deaf, owes_drained, is_closed, is_busy, is_freed;

    bool is_sealed, is_dialler, has_keys;
    uint8_t key[LATTICE__CONDUIT_KEY_BYTES], nonce[NONCE_BYTES];
    struct direction in, out;
};

static size_t read_length(const char *bytes)
{
    uint32_t length;
    memcpy(&length, bytes, sizeof(length));
    return ntohl(length);
}

static void make_nonce(struct direction *direction,
                       uint8_t nonce[crypto_aead_chacha20poly1305_ietf_NPUBBYTES])
{
    memset(nonce, 0, crypto_aead_chacha20poly1305_ietf_NPUBBYTES);
    for (int i = 0; i < 8; i++)
        nonce[i] = (uint8_t)(direction->frames >> (8 * i));
    direction->frames++;
}

static void seal_output(struct lattice__conduit *conduit)
{
    if (!conduit->is_sealed)
        conduit->ready = conduit->output.size;
    while (conduit->has_keys && conduit->ready < conduit->output.size) {
        size_t size = read_length(conduit->output.data + conduit->ready);
        uint8_t *body = (uint8_t *)conduit->output.data + conduit->ready + LENGTH_BYTES;
        uint8_t nonce[crypto_aead_chacha20poly1305_ietf_NPUBBYTES];
        make_nonce(&conduit->out, nonce);
        crypto_aead_chacha20poly1305_ietf_encrypt(body, NULL, body, size - TAG_BYTES, NULL, 0, NULL,
                                                  nonce, conduit->out.key);
        conduit->ready += LENGTH_BYTES + size;
    }
}

static bool unseal(struct lattice__conduit *conduit, uint8_t *body, size_t size)
{
    uint8_t nonce[crypto_aead_chacha20poly1305_ietf_NPUBBYTES];
    make_nonce(&conduit->in, nonce);
    return crypto_aead_chacha20poly1305_ietf_decrypt(body, NULL, NULL, body, size, NULL, 0, nonce,
                                                     conduit->in.key) == 0;
}

static void derive_keys(struct lattice__conduit *conduit, const char *their_nonce)
{
    uint8_t seed[1 + 2 * NONCE_BYTES];
    memcpy(seed + 1 + (conduit->is_dialler ? 0 : NONCE_BYTES), conduit->nonce, NONCE_BYTES);
    memcpy(seed + 1 + (conduit->is_dialler ? NONCE_BYTES : 0), their_nonce, NONCE_BYTES);
    for (seed[0] = 0; seed[0] < 2; seed[0]++) {
        struct direction *direction = seed[0] == conduit->is_dialler ? &conduit->out : &conduit->in;
        crypto_generichash(direction->key, sizeof(direction->key), seed, sizeof(seed), conduit->key,
                           sizeof(conduit->key));
    }
    conduit->has_keys = true;
}

/* NULL gives an empty frame. */
static void add_frame(struct lattice__conduit *conduit, const PB(StepPacket) *packet)
{
    size_t size = packet ? protobuf_c_message_get_packed_size(&packet->base) : 0;
    size += conduit->is_sealed ? TAG_BYTES : 0;
    conduit->output.failed |= size > UINT32_MAX;
    uint8_t *frame = lattice__buffer_extend(&conduit->output, LENGTH_BYTES + size);
    if (!frame)
        return;
    memcpy(frame, &(uint32_t){ htonl((uint32_t)size) }, LENGTH_BYTES);
    if (packet)
        protobuf_c_message_pack(&packet->base, frame + LENGTH_BYTES);
}

/* Ends it without delivering what has been read. */
static void break_off(struct lattice__conduit *conduit, const char *cause)
{
    conduit->cause = cause;
    conduit->taken = conduit->input.size;
}

static void flush(struct lattice__conduit *conduit)
{
    struct lattice__buffer *output = &conduit->output;
    if (output->failed) {
        break_off(conduit, strerrordesc_np(ENOMEM));
        return;
    }
    seal_output(conduit);
    if (conduit->fd < 0 || conduit->sent == conduit->ready)
        return;
    size_t size = conduit->ready - conduit->sent;
    ssize_t sent = send(conduit->fd, output->data + conduit->sent, size, MSG_NOSIGNAL);
    /* A peer that has gone may have had last words, so it is reading that finds the end. */
    if (sent < 0 && errno != EAGAIN && errno != EINTR) {
        conduit->is_deaf = true;
        sent = (ssize_t)size;
    }
    conduit->sent += (size_t)GREATER(sent, 0);
    /* Not after each send, which would move a large packet again and again. */
    if (conduit->sent >= output->size - conduit->sent) {
        lattice__buffer_consume(output, conduit->sent);
        conduit->ready -= conduit->sent;
        conduit->sent = 0;
    }
    if (output->size == 0)
        lattice__buffer_clear(output);
}

static void receive(struct lattice__conduit *conduit)
{
    char chunk[READ_BYTES];
    ssize_t got = recv(conduit->fd, chunk, sizeof(chunk), 0);
    if (got > 0)
        lattice__buffer_append(&conduit->input, chunk, (size_t)got);
    else if (got == 0 || errno == ECONNRESET)
        conduit->cause = "it closed the connection";
    else if (errno != EAGAIN && errno != EINTR)
        conduit->cause = strerrordesc_np(errno);
    if (conduit->input.failed)
        break_off(conduit, strerrordesc_np(ENOMEM));
}

static void deliver(struct lattice__conduit *conduit, const uint8_t *body, size_t size)
{
    OWNED(lattice__arena_clear) struct lattice__arena arena = lattice__message_arena(size);
    PB(StepPacket) *packet;
    if (lattice__message_unpack(&arena, PB_TYPE(step_packet), body, size, &packet, NULL) ==
        LATTICE_OK)
        conduit->options.ops->on_packet(conduit, packet, conduit->options.userdata);
    else
        break_off(conduit, "it sent a packet that cannot be read");
}

/* False if no whole frame is there. */
static bool take_frame(struct lattice__conduit *conduit)
{
    size_t left = conduit->input.size - conduit->taken;
    if (left < LENGTH_BYTES)
        return false;
    char *frame = conduit->input.data + conduit->taken;
    if (conduit->is_sealed && !conduit->has_keys) {
        if (left < NONCE_BYTES)
            return false;
        derive_keys(conduit, frame);
        conduit->taken += NONCE_BYTES;
        return true;
    }
    bool is_proof = conduit->is_sealed && conduit->in.frames == 0;
    size_t size = read_length(frame), tag = conduit->is_sealed ? TAG_BYTES : 0;
    if (size < tag || size - tag > (is_proof ? 0 : conduit->options.limit_bytes)) {
        break_off(conduit, is_proof ? "it does not have the key" : "it sent too large a packet");
        return false;
    }
    if (left - LENGTH_BYTES < size)
        return false;
    conduit->taken += LENGTH_BYTES + size;
    uint8_t *body = (uint8_t *)frame + LENGTH_BYTES;
    if (conduit->is_sealed && !unseal(conduit, body, size))
        break_off(conduit, is_proof ? "it does not have the key" : "a packet was altered");
    else if (!is_proof)
        deliver(conduit, body, size - tag);
    return true;
}

static void release(struct lattice__conduit *conduit)
{
    lattice__buffer_clear(&conduit->input);
    lattice__buffer_clear(&conduit->output);
    sodium_memzero(conduit, sizeof(*conduit));
    lattice_free(conduit);
}

static void disconnect(struct lattice__conduit *conduit)
{
    conduit->is_closed = true;
    lattice__dial_cancel(MOVE(conduit->dial));
    lattice__watch_free(MOVE(conduit->watch));
    lattice__timer_free(MOVE(conduit->patience));
    lattice__task_cancel(&conduit->turn);
    if (conduit->fd >= 0)
        close(conduit->fd);
    conduit->fd = -1;
}

static bool is_drained(const struct lattice__conduit *conduit)
{
    bool is_trusted = !conduit->is_sealed || (conduit->in.frames > 0 && !conduit->cause);
    return conduit->output.size == 0 && is_trusted && !conduit->is_deaf;
}

static void tell_owner(struct lattice__conduit *conduit)
{
    while (!conduit->is_closed && !conduit->is_paused && take_frame(conduit))
        continue;
    if (conduit->is_closed)
        return;
    flush(conduit);
    const struct lattice__conduit_options *options = &conduit->options;
    if (conduit->cause && !conduit->is_paused) {
        disconnect(conduit);
        options->ops->on_closed(conduit, conduit->cause, options->userdata);
    } else if (conduit->owes_drained && is_drained(conduit)) {
        conduit->owes_drained = false;
        if (options->ops->on_drained)
            options->ops->on_drained(conduit, options->userdata);
    }
}

static void turn(void *userdata)
{
    struct lattice__conduit *conduit = userdata;
    conduit->is_busy = true;
    tell_owner(conduit);
    conduit->is_busy = false;
    if (conduit->is_freed) {
        release(conduit);
        return;
    }
    lattice__buffer_consume(&conduit->input, conduit->taken);
    conduit->taken = 0;
    if (conduit->input.size == 0)
        lattice__buffer_clear(&conduit->input);
    if (conduit->watch)
        lattice__watch_set(conduit->watch, !conduit->is_paused && !conduit->cause,
                           conduit->sent < conduit->ready && !conduit->cause);
}

static void wake(struct lattice__conduit *conduit)
{
    if (!conduit->is_closed)
        lattice__task_defer(&conduit->turn, conduit->options.loop);
}

static void on_ready(void *userdata)
{
    struct lattice__conduit *conduit = userdata;
    if (!conduit->is_paused && !conduit->cause)
        receive(conduit);
    turn(conduit);
}

/* TCP_USER_TIMEOUT would also give up on a peer that only does not read. */
static bool is_silent(const struct lattice__conduit *conduit)
{
    struct tcp_info info;
    return getsockopt(conduit->fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){ sizeof(info) }) ==
               0 &&
           (info.tcpi_retransmits > 0 || info.tcpi_probes > 1) &&
           info.tcpi_last_ack_recv >= conduit->options.patience_ms;
}

static void on_patience(void *userdata)
{
    struct lattice__conduit *conduit = userdata;
    /* This process may have been stopped itself, with the proof waiting to be read. */
    if (conduit->fd >= 0 && conduit->in.frames == 0 && !conduit->cause)
        receive(conduit);
    bool has_proof = conduit->in.frames > 0 ||
                     conduit->input.size >=
                         (conduit->has_keys ? 0 : NONCE_BYTES) + (size_t)LENGTH_BYTES + TAG_BYTES;
    if (!conduit->cause && (!has_proof || is_silent(conduit)))
        conduit->cause = "it does not answer";
    lattice__timer_start(conduit->patience, conduit->options.patience_ms / 4 + 1);
    turn(conduit);
}

static void keep_alive(int fd, uint64_t patience_ms)
{
    int seconds = (int)LESSER(patience_ms / 4000 + 1, 3600);
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){ 1 }, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &seconds, sizeof(seconds));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPINTVL, &seconds, sizeof(seconds));
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
}

static bool adopt(struct lattice__conduit *conduit, int fd)
{
    conduit->fd = fd;
    fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK);
    if (conduit->is_sealed)
        keep_alive(fd, conduit->options.patience_ms);
    conduit->watch = lattice__watch_new(conduit->options.loop, fd, on_ready, conduit);
    wake(conduit);
    return conduit->watch != NULL;
}

static void on_dialled(int fd, const char *cause, void *userdata)
{
    struct lattice__conduit *conduit = userdata;
    conduit->dial = NULL;
    if (fd < 0 || !adopt(conduit, fd))
        conduit->cause = fd < 0 ? cause : strerrordesc_np(ENOMEM);
    turn(conduit);
}

static bool greet(struct lattice__conduit *conduit, const uint8_t *key)
{
    conduit->patience = lattice__timer_new(conduit->options.loop, on_patience, conduit);
    if (!conduit->patience || sodium_init() < 0)
        return false;
    lattice__timer_start(conduit->patience, conduit->options.patience_ms);
    conduit->is_sealed = true;
    memcpy(conduit->key, key, sizeof(conduit->key));
    randombytes_buf(conduit->nonce, sizeof(conduit->nonce));
    lattice__buffer_append(&conduit->output, conduit->nonce, sizeof(conduit->nonce));
    conduit->ready = conduit->output.size;
    add_frame(conduit, NULL);
    return !conduit->output.failed;
}

DEFINE_OWNED(struct lattice__conduit, lattice__conduit_free)

static struct lattice__conduit *make(const struct lattice__conduit_options *options)
{
    OWNED(lattice__conduit_free)
    struct lattice__conduit *conduit = lattice__calloc(1, sizeof(*conduit));
    if (!conduit)
        return NULL;
    *conduit = (struct lattice__conduit){ *options, .turn = { turn, conduit }, .fd = -1 };
    return !options->key || greet(conduit, options->key) ? MOVE(conduit) : NULL;
}

struct lattice__conduit *lattice__conduit_open(const struct lattice__conduit_options *options,
                                               int fd)
{
    OWNED(lattice__conduit_free) struct lattice__conduit *conduit = make(options);
    if (!conduit)
        close(fd);
    return conduit && adopt(conduit, fd) ? MOVE(conduit) : NULL;
}

struct lattice__conduit *
lattice__conduit_open_dialled(const struct lattice__conduit_options *options, int fd)
{
    struct lattice__conduit *conduit = lattice__conduit_open(options, fd);
    if (conduit)
        conduit->is_dialler = true;
    return conduit;
}

struct lattice__conduit *lattice__conduit_dial(const struct lattice__conduit_options *options,
                                               const char *host, uint16_t port)
{
    OWNED(lattice__conduit_free) struct lattice__conduit *conduit = make(options);
    if (!conduit)
        return NULL;
    conduit->is_dialler = true;
    char text[300];
    snprintf(text, sizeof(text), strchr(host, ':') ? "[%s]" : "%s", host);
    struct lattice__endpoint endpoint;
    if (lattice__endpoint_parse_tls(text, port, &endpoint, NULL) != LATTICE_OK) {
        conduit->cause = "that is no address";
        wake(conduit);
        return MOVE(conduit);
    }
    conduit->dial = lattice__dial_start(options->loop, &endpoint, NULL, on_dialled, conduit);
    return conduit->dial ? MOVE(conduit) : NULL;
}

void lattice__conduit_free(struct lattice__conduit *conduit)
{
    if (!conduit)
        return;
    flush(conduit);
    disconnect(conduit);
    conduit->is_freed = true;
    if (!conduit->is_busy)
        release(conduit);
}

void lattice__conduit_send(struct lattice__conduit *conduit, const PB(StepPacket) *packet)
{
    if (conduit->is_closed)
        return;
    add_frame(conduit, packet);
    conduit->owes_drained = true;
    wake(conduit);
}

size_t lattice__conduit_get_backlog(const struct lattice__conduit *conduit)
{
    return conduit->output.size - conduit->sent;
}

void lattice__conduit_pause(struct lattice__conduit *conduit, bool is_paused)
{
    if (conduit->is_paused != is_paused)
        wake(conduit);
    conduit->is_paused = is_paused;
}

void lattice__conduit_hand_over(struct lattice__conduit *conduit,
                                const struct lattice__conduit_ops *ops, void *userdata)
{
    conduit->options.ops = ops;
    conduit->options.userdata = userdata;
}
