#include "system/ledger/keys.h"

#include <endian.h>
#include <inttypes.h>
#include <sodium.h>
#include <string.h>

#include "base/error.h"
#include "base/memory.h"
#include "system/os/random.h"

/* Each signed text starts with its own label, so that neither can pass for the other. */
#define ROTATION_LABEL "\0lattice rotate1"
#define HEAD_LABEL "\0lattice head 1."
enum {
    LABEL_BYTES = 16
};

struct rotation {
    char label[LABEL_BYTES];
    lattice_public_key ledger;
    uint64_t number; /* Little-endian, like every number here. */
    lattice_public_key next;
    uint8_t signature[crypto_sign_BYTES];
};
_Static_assert(sizeof(struct rotation) == sizeof(lattice_ledger_rotation), "it has no padding");

struct signed_head {
    char label[LABEL_BYTES];
    lattice_public_key ledger;
    uint64_t size, time_ms;
    lattice_hash root;
};

lattice_status lattice_signing_key_generate(lattice_signing_key *key, lattice_error *error)
{
    return lattice__random_bytes(key->seed, sizeof(key->seed), error);
}

/* libsodium asks for this first. It is safe in any thread and cheap to repeat, and it fails only if
 * it cannot take its own lock, which Ed25519 does not depend on. */
static void prepare_sodium(void)
{
    int ignored = sodium_init();
    (void)ignored;
}

static bool is_signed(const lattice_public_key *signer, const void *text, size_t size,
                      const uint8_t *signature)
{
    prepare_sodium();
    return crypto_sign_verify_detached(signature, text, size, signer->bytes) == 0;
}

/* `signature` may be NULL, to get the public key alone. */
static lattice_public_key sign(const lattice_signing_key *key, const void *text, size_t size,
                               uint8_t *signature)
{
    lattice_public_key public_key;
    uint8_t secret[crypto_sign_SECRETKEYBYTES];
    prepare_sodium();
    crypto_sign_seed_keypair(public_key.bytes, secret, key->seed);
    if (signature)
        crypto_sign_detached(signature, NULL, text, size, secret);
    sodium_memzero(secret, sizeof(secret));
    return public_key;
}

lattice_public_key lattice_signing_key_get_public(const lattice_signing_key *key)
{
    return sign(key, NULL, 0, NULL);
}

bool lattice__key_equal(const lattice_public_key *a, const lattice_public_key *b)
{
    return memcmp(a, b, sizeof(*a)) == 0;
}

static struct rotation open_rotation(const lattice_ledger_rotation *bytes)
{
    struct rotation rotation;
    memcpy(&rotation, bytes, sizeof(rotation));
    return rotation;
}

uint64_t lattice__rotation_number(const lattice_ledger_rotation *rotation)
{
    return le64toh(open_rotation(rotation).number);
}

bool lattice__is_rotation(lattice_ledger_entry entry)
{
    return entry.size >= LABEL_BYTES && memcmp(entry.data, ROTATION_LABEL, LABEL_BYTES) == 0;
}

lattice_public_key lattice__key_in_force(const struct lattice__key_chain *chain, uint64_t size)
{
    for (size_t i = chain->count; i-- > 0;) {
        if (lattice__rotation_number(&chain->rotations[i]) < size)
            return open_rotation(&chain->rotations[i]).next;
    }
    return chain->first;
}

static bool continues(const struct lattice__key_chain *chain, const lattice_ledger_rotation *bytes)
{
    struct rotation rotation = open_rotation(bytes);
    lattice_public_key signer = lattice__key_in_force(chain, UINT64_MAX);
    return lattice__is_rotation((lattice_ledger_entry){ bytes, sizeof(*bytes) }) &&
           lattice__key_equal(&rotation.ledger, &chain->first) &&
           (chain->count == 0 ||
            le64toh(rotation.number) >
                lattice__rotation_number(&chain->rotations[chain->count - 1])) &&
           is_signed(&signer, bytes, offsetof(struct rotation, signature), rotation.signature);
}

lattice_status lattice__key_chain_add(struct lattice__key_chain *chain, lattice_ledger_entry entry,
                                      uint64_t number, lattice_error *error)
{
    const lattice_ledger_rotation *rotation = entry.data;
    if (entry.size != sizeof(*rotation) || lattice__rotation_number(rotation) != number ||
        !continues(chain, rotation))
        return lattice__fail(
            error, LATTICE_ERR_INVALID, "Sign the rotation again, and append it next.",
            "entry %" PRIu64 " is a rotation that the key in force did not sign for that place",
            number);
    if (!RESERVE(chain->rotations, chain->capacity, chain->count + 1))
        return lattice__fail_nomem(error);
    chain->rotations[chain->count++] = *rotation;
    return LATTICE_OK;
}

static lattice_status check_in_force(const struct lattice__key_chain *chain, uint64_t size,
                                     const lattice_signing_key *key, lattice_error *error)
{
    lattice_public_key given = lattice_signing_key_get_public(key),
                       in_force = lattice__key_in_force(chain, size);
    if (!lattice__key_equal(&given, &in_force))
        return lattice__fail(error, LATTICE_ERR_DENIED, "Use the key that the last rotation named.",
                             "this is not the key that signs for the ledger");
    return LATTICE_OK;
}

lattice_status lattice__sign_rotation(const struct lattice__key_chain *chain, uint64_t size,
                                      const lattice_signing_key *key,
                                      const lattice_public_key *next,
                                      lattice_ledger_rotation *rotation, lattice_error *error)
{
    TRY(check_in_force(chain, size, key, error));
    /* Nobody could ever sign again. */
    if (!crypto_core_ed25519_is_valid_point(next->bytes))
        return lattice__fail(error, LATTICE_ERR_INVALID, "Use lattice_signing_key_get_public().",
                             "the next key is not an Ed25519 public key");
    struct rotation made = { .ledger = chain->first, .number = htole64(size), .next = *next };
    memcpy(made.label, ROTATION_LABEL, LABEL_BYTES);
    sign(key, &made, offsetof(struct rotation, signature), made.signature);
    memcpy(rotation, &made, sizeof(made));
    return LATTICE_OK;
}

static struct signed_head text_of(const lattice_ledger_head *head)
{
    struct signed_head text = { "", head->ledger, htole64(head->size), htole64(head->time_ms),
                                head->root };
    memcpy(text.label, HEAD_LABEL, LABEL_BYTES);
    return text;
}

lattice_status lattice__sign_head(const struct lattice__key_chain *chain,
                                  const lattice_signing_key *key, lattice_ledger_head *head,
                                  lattice_error *error)
{
    TRY(check_in_force(chain, head->size, key, error));
    head->ledger = chain->first;
    struct signed_head text = text_of(head);
    head->signer = sign(key, &text, sizeof(text), head->signature);
    return LATTICE_OK;
}

bool lattice__head_is_signed(const lattice_ledger_head *head)
{
    struct signed_head text = text_of(head);
    return is_signed(&head->signer, &text, sizeof(text), head->signature);
}

static lattice_status refuse_head(const char *why, lattice_error *error)
{
    return lattice__fail(error, LATTICE_ERR_CORRUPT,
                         "Check that the head and the ledger belong together.", "the head %s", why);
}

lattice_status lattice_ledger_check_head(const lattice_ledger_head *head,
                                         const lattice_public_key *ledger,
                                         const lattice_ledger_rotation *rotations, size_t count,
                                         lattice_error *error)
{
    if (!lattice__head_is_signed(head))
        return refuse_head("does not match its signature", error);
    if (!lattice__key_equal(&head->ledger, ledger))
        return refuse_head("is of another ledger", error);

    struct lattice__key_chain chain = { *ledger, (lattice_ledger_rotation *)rotations };
    for (; chain.count < count; chain.count++) {
        if (!continues(&chain, &rotations[chain.count]))
            return refuse_head("rests on a broken chain of rotations", error);
    }
    lattice_public_key in_force = lattice__key_in_force(&chain, head->size);
    return lattice__key_equal(&head->signer, &in_force)
               ? LATTICE_OK
               : refuse_head("was signed by a key that was not in force", error);
}
