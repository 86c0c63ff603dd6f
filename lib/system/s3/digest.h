/* SHA-256, MD5 and HMAC, from a libcrypto that is opened on first use. */
#ifndef LATTICE_SYSTEM_S3_DIGEST_H
#define LATTICE_SYSTEM_S3_DIGEST_H

#include <stdbool.h>
#include <stdint.h>

#include <openssl/evp.h>
#include <openssl/hmac.h>

#include <lattice/error.h>

// clang-format off
#define LATTICE__CRYPTO_FUNCTIONS(X)                                                        \
    X(EVP_DigestFinal_ex) X(EVP_DigestInit_ex) X(EVP_DigestUpdate) X(EVP_MD_CTX_free)       \
    X(EVP_MD_CTX_new) X(EVP_md5) X(EVP_sha256) X(HMAC)
// clang-format on

struct lattice__s3_crypto {
#define LATTICE__CRYPTO_MEMBER(name) __typeof__(name) *(name);
    LATTICE__CRYPTO_FUNCTIONS(LATTICE__CRYPTO_MEMBER)
};
lattice_status lattice__s3_crypto_load(struct lattice__s3_crypto *crypto, lattice_error *error);

/* Its size is 0 if libcrypto failed, as it does for MD5 in FIPS mode. */
struct lattice__s3_digest {
    uint8_t bytes[32];
    unsigned size;
    char hex[65];
};

/* A zeroed one takes bytes, and gives no digest. */
struct lattice__s3_hasher {
    const struct lattice__s3_crypto *crypto;
    EVP_MD_CTX *context;
};
struct lattice__s3_hasher lattice__s3_hasher_start(const struct lattice__s3_crypto *crypto,
                                                   const EVP_MD *kind);
void lattice__s3_hasher_add(struct lattice__s3_hasher *hasher, const void *bytes, size_t size);
struct lattice__s3_digest lattice__s3_hasher_finish(struct lattice__s3_hasher *hasher);
void lattice__s3_hasher_clear(struct lattice__s3_hasher *hasher);
#define lattice__s3_hasher_clear_at_exit lattice__s3_hasher_clear

struct lattice__s3_digest lattice__s3_sha256(const struct lattice__s3_crypto *crypto,
                                             const char *text);
struct lattice__s3_digest lattice__s3_hmac(const struct lattice__s3_crypto *crypto, const void *key,
                                           size_t key_size, const char *text);

#endif
