#include "system/net/tls.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/arena.h"
#include "base/error.h"
#include "base/memory.h"
#include "base/text.h"
#include "system/net/openssl.h"

struct lattice__tls {
    struct lattice__openssl api;
    struct lattice__arena arena;
    struct lattice__tls_files files;
    struct lattice__log log;
    SSL_CTX *context;
    uint64_t stamp; /* Of the files when they were last read. */
    struct lattice__holder self;
};

struct lattice__tls_session {
    const struct lattice__openssl *api;
    SSL *ssl;
    BIO *from_wire, *to_wire;
    bool is_client, is_established;
    struct lattice__holder peer;
};

DEFINE_OWNED(struct lattice__tls, lattice__tls_free)

const char *lattice__holder_kind_name(lattice_holder_kind kind)
{
    static const char *const names[] = {
        [LATTICE_HOLDER_MEMBER] = "member", [LATTICE_HOLDER_NODE] = "node",
        [LATTICE_HOLDER_USER] = "user",     [LATTICE_HOLDER_OPERATOR] = "operator",
        [LATTICE_HOLDER_ADMIN] = "admin",
    };
    return (size_t)kind < ARRAY_LENGTH(names) ? names[kind] : NULL;
}

static void read_uri(const ASN1_IA5STRING *uri, struct lattice__holder *holder)
{
    const char *text = (const char *)uri->data;
    if (strlen(text) != (size_t)uri->length ||
        !lattice__text_starts_with(text, LATTICE__HOLDER_SCHEME))
        return;
    text += strlen(LATTICE__HOLDER_SCHEME);
    for (lattice_holder_kind kind = 1; lattice__holder_kind_name(kind); kind++) {
        size_t size = strlen(lattice__holder_kind_name(kind));
        if (strncmp(text, lattice__holder_kind_name(kind), size) != 0 || text[size] != '/')
            continue;
        const char *name = text + size + 1;
        uint64_t id = 0;
        if (!*name || strlen(name) >= sizeof(holder->name) ||
            (kind == LATTICE_HOLDER_MEMBER &&
             (!lattice__text_to_number(name, &id) || id == 0 || id > LATTICE__MOST_MEMBER_ID)))
            return;
        *holder = (struct lattice__holder){ .kind = kind, .member_id = (uint32_t)id };
        memcpy(holder->name, name, strlen(name) + 1);
    }
}

static void read_holder(const struct lattice__openssl *api, const X509 *certificate,
                        struct lattice__holder *holder)
{
    *holder = (struct lattice__holder){ 0 };
    void *names =
        certificate ? api->X509_get_ext_d2i(certificate, NID_subject_alt_name, NULL, NULL) : NULL;
    for (int i = 0; !holder->kind && i < api->OPENSSL_sk_num(names); i++) {
        const GENERAL_NAME *name = api->OPENSSL_sk_value(names, i);
        if (name->type == GEN_URI)
            read_uri(name->d.uniformResourceIdentifier, holder);
    }
    api->GENERAL_NAMES_free(names);
}

static const char *take_reason(const struct lattice__openssl *api, const char *otherwise)
{
    const char *reason = api->ERR_reason_error_string(api->ERR_get_error());
    api->ERR_clear_error();
    return reason ? reason : otherwise;
}

/* gRPC needs h2 to be agreed on. Without that, the first bytes tell. */
static int choose_protocol(SSL *ssl, const unsigned char **chosen, unsigned char *chosen_size,
                           const unsigned char *offers, unsigned size, void *userdata)
{
    (void)ssl, (void)userdata;
    for (unsigned at = 0; at + 2 < size; at += 1 + offers[at]) {
        if (memcmp(offers + at, "\2h2", 3) == 0) {
            *chosen = offers + at + 1;
            *chosen_size = 2;
            return SSL_TLSEXT_ERR_OK;
        }
    }
    return SSL_TLSEXT_ERR_NOACK;
}

static lattice_status refuse_file(const struct lattice__tls *tls, const char *what,
                                  const char *path, lattice_error *error)
{
    static const char hint[] = "`lattice admin pki` makes these files, as unencrypted PEM.";
    const char *reason = take_reason(&tls->api, "it is not PEM");
    if (access(path, R_OK) != 0)
        return lattice__fail_errno(error, errno, hint, "cannot read the %s in %s", what, path);
    return lattice__fail(error, LATTICE_ERR_INVALID, hint, "cannot use the %s in %s: %s", what,
                         path, reason);
}

static lattice_status read_files(const struct lattice__tls *tls, SSL_CTX *context,
                                 struct lattice__holder *self, lattice_error *error)
{
    const struct lattice__openssl *api = &tls->api;
    const struct lattice__tls_files *files = &tls->files;
    if (api->SSL_CTX_load_verify_file(context, files->ca) != 1)
        return refuse_file(tls, "CA certificate", files->ca, error);
    if (!files->cert)
        return LATTICE_OK;
    if (api->SSL_CTX_use_certificate_chain_file(context, files->cert) != 1)
        return refuse_file(tls, "certificate", files->cert, error);
    if (api->SSL_CTX_use_PrivateKey_file(context, files->key, SSL_FILETYPE_PEM) != 1 ||
        api->SSL_CTX_check_private_key(context) != 1)
        return refuse_file(tls, "key", files->key, error);
    struct stat key;
    if (stat(files->key, &key) == 0 && (key.st_mode & S_IRWXO))
        return lattice__fail(error, LATTICE_ERR_DENIED, "Set its mode to 600.",
                             "other users can reach the key in %s", files->key);

    read_holder(api, api->SSL_CTX_get0_certificate(context), self);
    if (!self->kind)
        return lattice__fail(
            error, LATTICE_ERR_INVALID,
            "It needs a URI such as lattice://node/n1 among its alternative names.",
            "the certificate in %s names no member, node or user", files->cert);
    if (tls->context && (self->kind != tls->self.kind || strcmp(self->name, tls->self.name) != 0))
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "%s now names another holder",
                             files->cert);
    return LATTICE_OK;
}

static uint64_t stamp_files(const struct lattice__tls_files *files)
{
    const char *paths[] = { files->ca, files->cert, files->key };
    uint64_t stamp = 0;
    for (size_t i = 0; i < ARRAY_LENGTH(paths) && paths[i]; i++) {
        struct stat file = { 0 };
        stat(paths[i], &file);
        uint64_t facts[] = { file.st_ino, file.st_size, file.st_ctim.tv_sec, file.st_ctim.tv_nsec };
        for (size_t j = 0; j < ARRAY_LENGTH(facts); j++)
            stamp = (stamp ^ facts[j]) * 0x9e3779b97f4a7c15;
    }
    return stamp;
}

static lattice_status load(struct lattice__tls *tls, lattice_error *error)
{
    const struct lattice__openssl *api = &tls->api;
    tls->stamp = stamp_files(&tls->files);
    SSL_CTX *context = api->SSL_CTX_new(api->TLS_method());
    if (!context)
        return lattice__fail_nomem(error);
    api->SSL_CTX_ctrl(context, SSL_CTRL_SET_MIN_PROTO_VERSION, TLS1_3_VERSION, NULL);
    api->SSL_CTX_ctrl(context, SSL_CTRL_MODE, SSL_MODE_RELEASE_BUFFERS | SSL_MODE_NO_AUTO_CHAIN,
                      NULL);
    /* No session is resumed, so each connection is checked against the files as they are now. */
    api->SSL_CTX_set_num_tickets(context, 0);
    api->SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    api->SSL_CTX_set_alpn_select_cb(context, choose_protocol, NULL);
    /* Or an encrypted key would make it ask on the terminal. */
    api->SSL_CTX_set_default_passwd_cb_userdata(context, "");

    struct lattice__holder self = { 0 };
    lattice_status status = read_files(tls, context, &self, error);
    api->SSL_CTX_free(status == LATTICE_OK ? tls->context : context);
    if (status == LATTICE_OK) {
        tls->context = context;
        tls->self = self;
    }
    return status;
}

static void reload_if_changed(struct lattice__tls *tls)
{
    lattice_error error;
    if (stamp_files(&tls->files) == tls->stamp)
        return;
    if (load(tls, &error) == LATTICE_OK)
        lattice__log(&tls->log, LATTICE_LOG_INFO, "read the new certificates");
    else
        lattice__log(&tls->log, LATTICE_LOG_WARNING, "keeping the earlier certificates: %s",
                     error.message);
}

lattice_status lattice__tls_new(const struct lattice__tls_files *files,
                                const struct lattice__log *log, struct lattice__tls **out,
                                lattice_error *error)
{
    if (!files->ca || !files->cert != !files->key)
        return lattice__fail(error, LATTICE_ERR_INVALID,
                             "Set tls.ca, and for a certificate both tls.cert and tls.key.",
                             "the settings for TLS are incomplete");
    OWNED(lattice__tls_free) struct lattice__tls *tls = lattice__calloc(1, sizeof(*tls));
    if (!tls)
        return lattice__fail_nomem(error);
    tls->log = *log;
    tls->files.ca = lattice__arena_strdup(&tls->arena, files->ca);
    if (files->cert) {
        tls->files.cert = lattice__arena_strdup(&tls->arena, files->cert);
        tls->files.key = lattice__arena_strdup(&tls->arena, files->key);
    }
    if (tls->arena.failed)
        return lattice__fail_nomem(error);
    TRY(lattice__openssl_load(&tls->api, error));
    TRY(load(tls, error));
    *out = MOVE(tls);
    return LATTICE_OK;
}

void lattice__tls_free(struct lattice__tls *tls)
{
    if (!tls)
        return;
    if (tls->context)
        tls->api.SSL_CTX_free(tls->context);
    lattice__arena_clear(&tls->arena);
    lattice_free(tls);
}

const struct lattice__holder *lattice__tls_get_self(const struct lattice__tls *tls)
{
    return &tls->self;
}

struct lattice__tls_session *lattice__tls_session_new(struct lattice__tls *tls, bool is_client)
{
    const struct lattice__openssl *api = &tls->api;
    struct lattice__tls_session *session = lattice__calloc(1, sizeof(*session));
    if (!session)
        return NULL;
    reload_if_changed(tls);
    *session = (struct lattice__tls_session){ api, api->SSL_new(tls->context),
                                              api->BIO_new(api->BIO_s_mem()),
                                              api->BIO_new(api->BIO_s_mem()), is_client };
    if (!session->ssl || !session->from_wire || !session->to_wire ||
        api->SSL_set_alpn_protos(session->ssl, (const unsigned char *)"\2h2", 3) != 0) {
        api->BIO_free(session->from_wire);
        api->BIO_free(session->to_wire);
        lattice__tls_session_free(session);
        return NULL;
    }
    api->SSL_set_bio(session->ssl, session->from_wire, session->to_wire);
    (is_client ? api->SSL_set_connect_state : api->SSL_set_accept_state)(session->ssl);
    return session;
}

void lattice__tls_session_free(struct lattice__tls_session *session)
{
    if (session)
        session->api->SSL_free(session->ssl);
    lattice_free(session);
}

const struct lattice__holder *
lattice__tls_session_get_peer(const struct lattice__tls_session *session)
{
    return session->is_established ? &session->peer : NULL;
}

bool lattice__tls_session_receive(struct lattice__tls_session *session, const void *bytes,
                                  size_t size)
{
    return session->api->BIO_write(session->from_wire, bytes, (int)size) == (int)size;
}

/* OpenSSL's words do not say whose certificate is at fault. */
static const char *explain_verdict(const struct lattice__openssl *api, long verdict)
{
    switch (verdict) {
    case X509_V_ERR_CERT_HAS_EXPIRED:
        return "its certificate has expired, or the CA's has";
    case X509_V_ERR_CERT_NOT_YET_VALID:
        return "its certificate is not yet valid by our clock";
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY:
    case X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN:
    case X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT:
        return "its certificate is from another CA";
    default:
        return api->X509_verify_cert_error_string(verdict);
    }
}

static const char *explain_failure(const struct lattice__openssl *api)
{
    int code = ERR_GET_REASON(api->ERR_peek_error());
    const char *reason = take_reason(api, "it closed the connection");
    if (code == SSL_R_SSLV3_ALERT_CERTIFICATE_EXPIRED)
        return "it says that our certificate has expired";
    return code == SSL_R_TLSV1_ALERT_UNKNOWN_CA ? "it does not trust the CA of our certificate"
                                                : reason;
}

/* Also after a failure, since that leaves an alert which tells the peer why. */
static const char *conclude(struct lattice__tls_session *session, int result,
                            struct lattice__buffer *sealed)
{
    const struct lattice__openssl *api = session->api;
    int cause = api->SSL_get_error(session->ssl, result);
    size_t size = api->BIO_ctrl_pending(session->to_wire);
    void *room = size ? lattice__buffer_extend(sealed, size) : NULL;
    if (room)
        api->BIO_read(session->to_wire, room, (int)size);
    if (cause == SSL_ERROR_NONE || cause == SSL_ERROR_WANT_READ)
        return NULL;
    const char *reason = explain_failure(api);
    long verdict = api->SSL_get_verify_result(session->ssl);
    return verdict == X509_V_OK ? reason : explain_verdict(api, verdict);
}

const char *lattice__tls_session_turn(struct lattice__tls_session *session,
                                      struct lattice__buffer *plain, struct lattice__buffer *sealed)
{
    const struct lattice__openssl *api = session->api;
    api->ERR_clear_error();
    if (!session->is_established) {
        int result = api->SSL_do_handshake(session->ssl);
        if (result != 1)
            return conclude(session, result, sealed);
        read_holder(api, api->SSL_get0_peer_certificate(session->ssl), &session->peer);
        if (session->is_client && session->peer.kind != LATTICE_HOLDER_MEMBER)
            return "its certificate is not a member's";
        session->is_established = true;
    }
    /* One read takes one whole record. */
    char record[SSL3_RT_MAX_PLAIN_LENGTH];
    int size = 1;
    while (api->BIO_ctrl_pending(session->from_wire) &&
           (size = api->SSL_read(session->ssl, record, sizeof(record))) > 0)
        lattice__buffer_append(plain, record, (size_t)size);
    return conclude(session, size, sealed);
}

const char *lattice__tls_session_seal(struct lattice__tls_session *session, const void *bytes,
                                      size_t size, struct lattice__buffer *sealed)
{
    return conclude(session, session->api->SSL_write(session->ssl, bytes, (int)size), sealed);
}
