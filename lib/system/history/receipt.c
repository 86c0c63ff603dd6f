/* Signs and checks receipts. What is signed is a label, and then the JSON without its signature,
 * with sorted keys and no blanks. */
#include "system/history/receipt.h"

#include <inttypes.h>
#include <sodium.h>
#include <string.h>

#include "base/base64.h"
#include "base/memory.h"
#include "base/text.h"
#include "core/message/json.h"

/* Heads and rotations have labels of the same length, so none can pass for another. */
static const char label[16] = "\0lattice receipt";

static int append(const char *bytes, size_t size, void *buffer)
{
    lattice__buffer_append(buffer, bytes, size);
    return 0;
}

/* Takes the signature out of `document`. */
static lattice_status write_signed_text(json_t *document, struct lattice__buffer *text,
                                        lattice_error *error)
{
    json_object_del(document, "signature");
    lattice__buffer_append(text, label, sizeof(label));
    return json_dump_callback(document, append, text, JSON_COMPACT | JSON_SORT_KEYS) != 0 ||
                   text->failed
               ? lattice__fail_nomem(error)
               : LATTICE_OK;
}

static lattice_status signed_text_of(const PB(Receipt) *receipt, struct lattice__buffer *text,
                                     lattice_error *error)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer json = { 0 };
    OWNED(json_decref) json_t *document = NULL;
    lattice__json_write(receipt, &json);
    if (json.failed)
        return lattice__fail_nomem(error);
    TRY(lattice__json_parse(json.data, json.size, &document, error));
    return write_signed_text(document, text, error);
}

lattice_status lattice__receipt_sign(struct lattice__arena *arena, PB(Receipt) *receipt,
                                     const lattice_signing_key *key, lattice_error *error)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer text = { 0 };
    TRY(signed_text_of(receipt, &text, error));
    uint8_t *signature = lattice__arena_calloc(arena, crypto_sign_BYTES, 1);
    if (!signature)
        return lattice__fail_nomem(error);
    uint8_t secret[crypto_sign_SECRETKEYBYTES];
    lattice_public_key signer = lattice_signing_key_get_public(key);
    crypto_sign_seed_keypair(signer.bytes, secret, key->seed);
    crypto_sign_detached(signature, NULL, (uint8_t *)text.data, text.size, secret);
    sodium_memzero(secret, sizeof(secret));
    receipt->signature = (ProtobufCBinaryData){ crypto_sign_BYTES, signature };
    return LATTICE_OK;
}

static lattice_status refuse(const char *why, lattice_error *error)
{
    return lattice__fail(error, LATTICE_ERR_CORRUPT, "Do not rely on it.",
                         "the receipt is not authentic: %s", why);
}

static lattice_status as_refusal(lattice_status status, const char *why, lattice_error *error)
{
    return status == LATTICE_OK          ? status
           : status == LATTICE_ERR_NOMEM ? lattice__fail_nomem(error)
                                         : refuse(why, error);
}

static lattice_status read_document(const char *json, size_t size, json_t **document,
                                    lattice_error *error)
{
    TRY(lattice__json_parse(json, size, document, error));
    const char *format = json_string_value(json_object_get(*document, "format"));
    if (!format || !lattice__text_starts_with(format, LATTICE__RECEIPT_KIND))
        return lattice__fail(error, LATTICE_ERR_INVALID,
                             "Save one with `lattice receipt ID > FILE`.", "this is not a receipt");
    if (strcmp(format, LATTICE__RECEIPT_FORMAT) != 0)
        return lattice__fail(error, LATTICE_ERR_UNSUPPORTED, "Run the release that wrote it.",
                             "release %s cannot check a \"%.40s\"", lattice_version(), format);
    return LATTICE_OK;
}

static lattice_status check_head(struct lattice__arena *arena, const PB(Receipt) *receipt,
                                 const lattice_public_key *ledger, lattice_ledger_head *head,
                                 lattice_error *error)
{
    TRY(as_refusal(lattice_ledger_head_parse(receipt->head, head, NULL), "its head is malformed",
                   error));
    if (memcmp(&head->ledger, ledger, sizeof(*ledger)) != 0)
        return lattice__fail(error, LATTICE_ERR_CORRUPT,
                             "Check that the key is that of its cluster.",
                             "the receipt is not of the ledger with this key");
    lattice_ledger_rotation *rotations =
        lattice__arena_calloc(arena, receipt->n_rotations, sizeof(*rotations));
    if (!rotations)
        return lattice__fail_nomem(error);
    for (size_t i = 0; i < receipt->n_rotations; i++) {
        if (!PB_COPY_BYTES(rotations[i], receipt->rotations[i]))
            return refuse("a rotation is malformed", error);
    }
    lattice_error cause;
    return as_refusal(
        lattice_ledger_check_head(head, ledger, rotations, receipt->n_rotations, &cause),
        cause.message, error);
}

/* It is the one value that is not signed, so it may be spelt in only one way. */
static lattice_status check_spelling(json_t *document, ProtobufCBinaryData signature,
                                     lattice_error *error)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer spelt = { 0 };
    const char *given = json_string_value(json_object_get(document, "signature"));
    if (!given || signature.len != crypto_sign_BYTES)
        return refuse("it has no signature", error);
    lattice__base64_encode(signature.data, signature.len, LATTICE__BASE64_STANDARD, &spelt);
    if (spelt.failed)
        return lattice__fail_nomem(error);
    return strcmp(given, spelt.data) == 0 ? LATTICE_OK
                                          : refuse("its signature is malformed", error);
}

static lattice_status check_proofs(const PB(Receipt) *receipt, const lattice_ledger_head *head,
                                   lattice_error *error)
{
    for (size_t i = 0; i < receipt->n_entries; i++) {
        const PB(ProvenEntry) *each = receipt->entries[i];
        lattice_proof proof = { each->proof.len / sizeof(lattice_hash) };
        lattice_hash leaf = lattice_ledger_hash_entry(each->entry.data, each->entry.len);
        if (each->proof.len % sizeof(lattice_hash) || proof.count > ARRAY_LENGTH(proof.hashes))
            return refuse("a proof is malformed", error);
        if (proof.count)
            memcpy(proof.hashes, each->proof.data, each->proof.len);
        TRY(as_refusal(lattice_ledger_check_inclusion(each->number, &leaf, head->size, &head->root,
                                                      &proof, NULL),
                       "an entry is not in the ledger", error));
    }
    return LATTICE_OK;
}

static lattice_status check_facts(struct lattice__arena *arena, const PB(Receipt) *receipt,
                                  const struct lattice__buffer *signed_text, lattice_claim *claim,
                                  lattice_error *error)
{
    PB(Receipt) derived = PB_INIT(RECEIPT);
    derived.entries = receipt->entries;
    derived.n_entries = receipt->n_entries;
    derived.head = receipt->head;
    derived.rotations = receipt->rotations;
    derived.n_rotations = receipt->n_rotations;
    TRY(lattice__receipt_derive(arena, &derived, claim, error));
    OWNED(lattice__buffer_clear) struct lattice__buffer text = { 0 };
    TRY(signed_text_of(&derived, &text, error));
    return text.size == signed_text->size && memcmp(text.data, signed_text->data, text.size) == 0
               ? LATTICE_OK
               : refuse("its facts are not those of its entries", error);
}

static size_t size_of_lines(char *const *lines, size_t count)
{
    size_t size = sizeof(char *);
    for (size_t i = 0; i < count; i++)
        size += sizeof(char *) + strlen(lines[i]) + 1;
    return size;
}

/* One block; NULL when memory runs out. */
static lattice_receipt *summarize(const PB(Receipt) *receipt, uint64_t time_ms, lattice_claim claim)
{
    lattice_receipt *summary = lattice__calloc(
        1, sizeof(*summary) + size_of_lines(receipt->evidence, receipt->n_evidence) +
               size_of_lines(receipt->gaps, receipt->n_gaps));
    if (!summary)
        return NULL;
    const char **evidence = (const char **)(summary + 1),
               **gaps = evidence + receipt->n_evidence + 1;
    char *text = (char *)(gaps + receipt->n_gaps + 1);
    for (size_t i = 0; i < receipt->n_evidence; i++) {
        evidence[i] = text;
        text = stpcpy(text, receipt->evidence[i]) + 1;
    }
    for (size_t i = 0; i < receipt->n_gaps; i++) {
        gaps[i] = text;
        text = stpcpy(text, receipt->gaps[i]) + 1;
    }
    *summary =
        (lattice_receipt){ receipt->job->id, time_ms, claim, receipt->simulated, evidence, gaps };
    return summary;
}

lattice_status lattice_receipt_verify(const char *json, size_t size,
                                      const lattice_public_key *ledger, lattice_receipt **out,
                                      lattice_error *error)
{
    if (!json || !ledger || !out)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "an argument is NULL");
    OWNED(json_decref) json_t *document = NULL;
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    OWNED(lattice__buffer_clear) struct lattice__buffer text = { 0 };
    PB(Receipt) receipt = PB_INIT(RECEIPT);
    lattice_ledger_head head;
    lattice_error cause;
    TRY(read_document(json, size, &document, error));
    TRY(as_refusal(lattice__json_read(&arena, document, &receipt, &cause), cause.message, error));
    TRY(check_head(&arena, &receipt, ledger, &head, error));
    TRY(check_spelling(document, receipt.signature, error));
    TRY(write_signed_text(document, &text, error));
    if (crypto_sign_verify_detached(receipt.signature.data, (uint8_t *)text.data, text.size,
                                    head.signer.bytes) != 0)
        return refuse("it was changed after it was signed", error);

    lattice_claim claim;
    TRY(check_proofs(&receipt, &head, error));
    TRY(check_facts(&arena, &receipt, &text, &claim, error));
    lattice_receipt *summary = summarize(&receipt, head.time_ms, claim);
    if (!summary)
        return lattice__fail_nomem(error);
    *out = summary;
    return LATTICE_OK;
}

lattice_status lattice_public_key_parse(const char *text, lattice_public_key *key,
                                        lattice_error *error)
{
    static const char blanks[] = " \t\r\n";
    lattice_ledger_head head;
    if (lattice_ledger_head_parse(text, &head, NULL) != LATTICE_OK) {
        text += lattice__text_starts_with(text, "\xef\xbb\xbf") ? 3 : 0;
        text += strspn(text, blanks);
        size_t digits = strcspn(text, blanks);
        if (digits != 2 * sizeof(*key) || text[digits + strspn(text + digits, blanks)] ||
            sodium_hex2bin(head.ledger.bytes, sizeof(*key), text, digits, NULL, NULL, NULL) != 0)
            return lattice__fail(
                error, LATTICE_ERR_INVALID,
                "Give 64 hexadecimal digits, or what `lattice ledger head` prints.",
                "this is not a ledger's key");
    }
    *key = head.ledger;
    return LATTICE_OK;
}
