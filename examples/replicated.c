/* A ticket counter on three members, which never gives a number twice and outlives its leader.
 * Here they share a process; yours would each have a host.
 *
 *     cc replicated.c $(pkg-config --cflags --libs lattice) -Wl,-rpath,PREFIX/lib
 *     ./a.out NEW_DIRECTORY
 */
#include <inttypes.h>
#include <poll.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <lattice/pki.h>
#include <lattice/quorum.h>

enum {
    MEMBERS = 3
};

static struct member {
    lattice_quorum *quorum;
    uint64_t last_ticket; /* The state that is replicated. */
} members[MEMBERS];

static lattice_error error;

static void check(lattice_status status)
{
    if (status != LATTICE_OK) {
        fprintf(stderr, "%s\n", error.message);
        exit(EXIT_FAILURE);
    }
}

/* The state machine. Its only command is "take a ticket", so that needs no parsing. */

static lattice_status apply(const lattice_command *command, lattice_verdict *verdict,
                            void *last_ticket, lattice_error *failure)
{
    (void)command, (void)failure;
    verdict->result = ++*(uint64_t *)last_ticket;
    return LATTICE_OK;
}

static lattice_status save(void **bytes, size_t *size, void *last_ticket, lattice_error *failure)
{
    (void)failure;
    *size = sizeof(uint64_t);
    *bytes = malloc(*size);
    if (!*bytes)
        return LATTICE_ERR_NOMEM;
    memcpy(*bytes, last_ticket, *size);
    return LATTICE_OK;
}

static lattice_status restore(const void *bytes, size_t size, void *last_ticket,
                              lattice_error *failure)
{
    (void)failure;
    if (size != sizeof(uint64_t))
        return LATTICE_ERR_CORRUPT;
    memcpy(last_ticket, bytes, size);
    return LATTICE_OK;
}

static void start(struct member *member, uint32_t id, const char *root)
{
    char name[16], data[4096], ca[4096], cert[4096], key[4096];
    snprintf(name, sizeof(name), "%" PRIu32, id);
    snprintf(data, sizeof(data), "%s/data-%s", root, name);
    snprintf(ca, sizeof(ca), "%s/ca.crt", root);
    snprintf(cert, sizeof(cert), "%s/member-%s.crt", root, name);
    snprintf(key, sizeof(key), "%s/member-%s.key", root, name);
    lattice_certificate_options holder = { .size = sizeof(holder),
                                           .kind = LATTICE_HOLDER_MEMBER,
                                           .name = name };
    check(lattice_pki_issue(root, &holder, &error));

    lattice_machine machine = { .size = sizeof(machine),
                                .apply = apply,
                                .save = save,
                                .restore = restore,
                                .userdata = &member->last_ticket };
    lattice_quorum_options options = { .size = sizeof(options),
                                       .directory = data,
                                       .machine = &machine,
                                       .listen = "127.0.0.1:0",
                                       .tls_ca = ca,
                                       .tls_cert = cert,
                                       .tls_key = key,
                                       .bootstrap = id == 1 };
    check(lattice_quorum_new(&options, &member->quorum, &error));
}

/* One turn of the event loop. */
static void run_members(void)
{
    struct pollfd watched[MEMBERS];
    int timeout_ms = 1000;
    for (int i = 0; i < MEMBERS; i++) {
        lattice_quorum *quorum = members[i].quorum;
        watched[i] = (struct pollfd){ quorum ? lattice_quorum_get_fd(quorum) : -1, POLLIN, 0 };
        int due_ms = quorum ? lattice_quorum_get_timeout_ms(quorum) : -1;
        if (due_ms >= 0 && due_ms < timeout_ms)
            timeout_ms = due_ms;
    }
    poll(watched, MEMBERS, timeout_ms);
    for (int i = 0; i < MEMBERS; i++) {
        if (members[i].quorum)
            check(lattice_quorum_process(members[i].quorum, &error));
    }
}

static struct member *await_leader(void)
{
    for (;; run_members()) {
        for (int i = 0; i < MEMBERS; i++) {
            lattice_quorum *quorum = members[i].quorum;
            if (quorum && lattice_quorum_get_leader(quorum) == lattice_quorum_get_id(quorum))
                return &members[i];
        }
    }
}

struct answer {
    bool has_come;
    lattice_verdict verdict;
};

static void on_verdict(const lattice_verdict *verdict, void *answer)
{
    *(struct answer *)answer = (struct answer){ true, *verdict };
}

static uint64_t await_result(const struct answer *answer)
{
    while (!answer->has_come)
        run_members();
    error = answer->verdict.refusal;
    check(error.status);
    return answer->verdict.result;
}

static void add_voter(const lattice_quorum *newcomer)
{
    struct answer answer = { 0 };
    check(lattice_quorum_assign(await_leader()->quorum, lattice_quorum_get_id(newcomer),
                                LATTICE_MEMBER_VOTER, lattice_quorum_get_address(newcomer),
                                on_verdict, &answer, &error));
    await_result(&answer);
}

static void take_ticket(void)
{
    lattice_quorum *leader = await_leader()->quorum;
    lattice_command command = { "take", 4 };
    struct answer answer = { 0 };
    check(lattice_quorum_propose(leader, &command, on_verdict, &answer, &error));
    printf("member %" PRIu32 " gives ticket %" PRIu64 "\n", lattice_quorum_get_id(leader),
           await_result(&answer));
}

int main(int argc, char **argv)
{
    if (argc != 2) {
        fputs("Usage: replicated NEW_DIRECTORY\n", stderr);
        return 2;
    }
    check(lattice_pki_create(argv[1], 0, &error));
    for (int i = 0; i < MEMBERS; i++)
        start(&members[i], i + 1, argv[1]);
    for (int i = 1; i < MEMBERS; i++)
        add_voter(members[i].quorum);
    take_ticket();
    take_ticket();

    struct member *leader = await_leader();
    printf("member %" PRIu32 " is lost\n", lattice_quorum_get_id(leader->quorum));
    lattice_quorum_free(leader->quorum);
    leader->quorum = NULL;
    take_ticket();

    for (int i = 0; i < MEMBERS; i++)
        lattice_quorum_free(members[i].quorum);
    return EXIT_SUCCESS;
}
