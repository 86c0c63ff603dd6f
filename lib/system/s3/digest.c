#include "system/s3/digest.h"

#include <string.h>

#include "base/macros.h"
#include "base/text.h"
#include "system/os/library.h"

#define SYMBOL(name) { #name, offsetof(struct lattice__s3_crypto, name) },
static const struct lattice__symbol symbols[] = { LATTICE__CRYPTO_FUNCTIONS(SYMBOL) };
static const struct lattice__library library = {
    "libcrypto.so." OPENSSL_MSTR(OPENSSL_SHLIB_VERSION),
    symbols,
    ARRAY_LENGTH(symbols),
    .failure = "cannot use S3",
    .hint = "Install OpenSSL 3.",
};

lattice_status lattice__s3_crypto_load(struct lattice__s3_crypto *crypto, lattice_error *error)
{
    return lattice__library_load(&library, crypto, error);
}

static struct lattice__s3_digest with_hex(struct lattice__s3_digest digest)
{
    lattice__hex_write(digest.bytes, digest.size, digest.hex);
    return digest;
}

struct lattice__s3_hasher lattice__s3_hasher_start(const struct lattice__s3_crypto *crypto,
                                                   const EVP_MD *kind)
{
    struct lattice__s3_hasher hasher = { crypto, crypto->EVP_MD_CTX_new() };
    if (hasher.context && !crypto->EVP_DigestInit_ex(hasher.context, kind, NULL))
        lattice__s3_hasher_clear(&hasher);
    return hasher;
}

void lattice__s3_hasher_add(struct lattice__s3_hasher *hasher, const void *bytes, size_t size)
{
    if (hasher->context && !hasher->crypto->EVP_DigestUpdate(hasher->context, bytes, size))
        lattice__s3_hasher_clear(hasher);
}

struct lattice__s3_digest lattice__s3_hasher_finish(struct lattice__s3_hasher *hasher)
{
    struct lattice__s3_digest digest = { 0 };
    if (hasher->context &&
        !hasher->crypto->EVP_DigestFinal_ex(hasher->context, digest.bytes, &digest.size))
        digest.size = 0;
    lattice__s3_hasher_clear(hasher);
    return with_hex(digest);
}

void lattice__s3_hasher_clear(struct lattice__s3_hasher *hasher)
{
    if (hasher->context)
        hasher->crypto->EVP_MD_CTX_free(MOVE(hasher->context));
}

struct lattice__s3_digest lattice__s3_sha256(const struct lattice__s3_crypto *crypto,
                                             const char *text)
{
    struct lattice__s3_hasher hasher = lattice__s3_hasher_start(crypto, crypto->EVP_sha256());
    lattice__s3_hasher_add(&hasher, text, strlen(text));
    return lattice__s3_hasher_finish(&hasher);
}

struct lattice__s3_digest lattice__s3_hmac(const struct lattice__s3_crypto *crypto, const void *key,
                                           size_t key_size, const char *text)
{
    struct lattice__s3_digest digest = { 0 };
    if (!key_size || !crypto->HMAC(crypto->EVP_sha256(), key, (int)key_size, (const uint8_t *)text,
                                   strlen(text), digest.bytes, &digest.size))
        digest.size = 0;
    return with_hex(digest);
}
