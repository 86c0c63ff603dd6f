/* Checks a job's receipt with nothing but the cluster's public key. The method GetReceipt gives
 * one. These are safe in any thread. */
#ifndef LATTICE_RECEIPT_H
#define LATTICE_RECEIPT_H

#include <stddef.h>
#include <stdint.h>

#include <lattice/ledger.h>

#ifdef __cplusplus
extern "C" {
#endif

/** Probes miss some faults, so no claim says that a job's results are right. */
typedef enum lattice_claim {
    LATTICE_CLAIM_NO_EVIDENCE =
        1,                      /**< Probes passed on its GPUs, and nothing speaks against them. */
    LATTICE_CLAIM_EVIDENCE = 2, /**< A mismatch, a verdict on one of its GPUs, or a recall. */
    LATTICE_CLAIM_NOT_PROBED = 3, /**< There is no evidence either way. */
} lattice_claim;

/** As a receipt words it; "" for an unknown value. @since 0.1 */
const char *lattice_claim_name(lattice_claim claim);

/** What an authentic receipt says. Only the library makes one, so it may grow at its end. */
typedef struct lattice_receipt {
    uint64_t job_id;
    uint64_t issue_time_ms; /**< It knows of nothing that was found later. */
    lattice_claim claim;
    int is_simulated;            /**< Some of the job's GPUs were. */
    const char *const *evidence; /**< Lines for people, ended by NULL, like the next. */
    const char *const *gaps;     /**< What was not probed. */
} lattice_receipt;

/** Checks the signature, the head, each proof, and that the readable facts are those of the proven
 *  entries. `ledger` is the cluster's first key. The JSON may have been laid out anew. Fails with
 *  CORRUPT if it is not authentic, INVALID or LIMIT if it is no receipt, UNSUPPORTED or NOMEM. The
 *  caller releases `*out` with lattice_free(). @since 0.1 */
lattice_status lattice_receipt_verify(const char *json, size_t size,
                                      const lattice_public_key *ledger, lattice_receipt **out,
                                      lattice_error *error);

/** Reads 64 hexadecimal digits, or takes the ledger's key from the text of a head. Fails with
 *  INVALID. @since 0.1 */
lattice_status lattice_public_key_parse(const char *text, lattice_public_key *key,
                                        lattice_error *error);

#ifdef __cplusplus
}
#endif

#endif
