/* OpenSSL's functions, opened on first use: loading them would double the time that a command takes
 * on a Unix socket, where it needs none. */
#ifndef LATTICE_SYSTEM_NET_OPENSSL_H
#define LATTICE_SYSTEM_NET_OPENSSL_H

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include <lattice/error.h>

// clang-format off
#define LATTICE__OPENSSL_FUNCTIONS(X)                                                             \
    X(BIO_ctrl_pending) X(BIO_free) X(BIO_new) X(BIO_read) X(BIO_s_mem) X(BIO_write)              \
    X(ERR_clear_error) X(ERR_get_error) X(ERR_reason_error_string) X(GENERAL_NAMES_free)          \
    X(OPENSSL_sk_num) X(OPENSSL_sk_value) X(SSL_CTX_check_private_key) X(SSL_CTX_ctrl)            \
    X(SSL_CTX_free) X(SSL_CTX_get0_certificate) X(SSL_CTX_load_verify_file) X(SSL_CTX_new)        \
    X(SSL_CTX_set_alpn_select_cb) X(SSL_CTX_set_default_passwd_cb_userdata)                       \
    X(SSL_CTX_set_num_tickets) X(SSL_CTX_set_verify) X(SSL_CTX_use_PrivateKey_file)               \
    X(SSL_CTX_use_certificate_chain_file) X(SSL_do_handshake) X(SSL_free)                         \
    X(SSL_get0_peer_certificate) X(SSL_get_error) X(SSL_get_verify_result) X(SSL_new) X(SSL_read) \
    X(SSL_set_accept_state) X(SSL_set_alpn_protos) X(SSL_set_bio) X(SSL_set_connect_state)        \
    X(SSL_write) X(TLS_method) X(X509_get_ext_d2i) X(X509_verify_cert_error_string)               \
    X(ERR_peek_error)
// clang-format on

#define LATTICE__OPENSSL_MEMBER(name) __typeof__(name) *(name);
struct lattice__openssl {
    LATTICE__OPENSSL_FUNCTIONS(LATTICE__OPENSSL_MEMBER)
};

/* The library then stays loaded. */
lattice_status lattice__openssl_load(struct lattice__openssl *api, lattice_error *error);

#endif
