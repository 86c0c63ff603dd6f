#include "fixture.h"

#include <arpa/inet.h>
#include <glob.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

struct member members[MOST_MEMBERS + 1];
struct lattice__path pki;

static struct member *const members_end = members + ARRAY_LENGTH(members);

static bool says(const lattice_command *command, const char *text)
{
    return command->size == strlen(text) && memcmp(command->data, text, command->size) == 0;
}

static lattice_status apply(const lattice_command *command, lattice_verdict *verdict,
                            void *userdata, lattice_error *error)
{
    struct tally *tally = &((struct member *)userdata)->tally;
    if (says(command, "fail")) {
        *error = (lattice_error){ LATTICE_ERR_SYSTEM, "the tally broke" };
        return error->status;
    }
    if (says(command, "refuse")) {
        verdict->refusal = (lattice_error){ LATTICE_ERR_DENIED, "the tally refuses" };
        return LATTICE_OK;
    }
    for (size_t i = 0; i < command->size; i += 1 + i / 4096)
        tally->hash = tally->hash * 31 + ((const unsigned char *)command->data)[i];
    verdict->result = ++tally->count;
    return LATTICE_OK;
}

static lattice_status save(void **bytes, size_t *size, void *userdata, lattice_error *error)
{
    (void)error;
    struct member *member = userdata;
    member->save_count++;
    *size = sizeof(member->tally) + member->tally.padding_bytes;
    *bytes = calloc(1, *size);
    if (!*bytes)
        return LATTICE_ERR_NOMEM;
    memcpy(*bytes, &member->tally, sizeof(member->tally));
    return LATTICE_OK;
}

static lattice_status restore(const void *bytes, size_t size, void *userdata, lattice_error *error)
{
    (void)error;
    struct member *member = userdata;
    member->restore_count++;
    memcpy(&member->tally, bytes, sizeof(member->tally));
    ck_assert_uint_eq(size, sizeof(member->tally) + member->tally.padding_bytes);
    return LATTICE_OK;
}

static lattice_status check(const lattice_command *command, void *userdata, lattice_error *error)
{
    (void)userdata;
    if (!says(command, "garbage"))
        return LATTICE_OK;
    *error = (lattice_error){ LATTICE_ERR_INVALID, "that is garbage" };
    return error->status;
}

static void on_leadership(int is_leading, void *userdata)
{
    struct member *member = userdata;
    ck_assert(member->is_leading != is_leading);
    member->is_leading = is_leading;
    member->leadership_count += is_leading;
}

static void keep_line(lattice_log_level level, const char *message, void *userdata)
{
    struct member *member = userdata;
    size_t size = strlen(member->log);
    if (level > LATTICE_LOG_DEBUG)
        snprintf(member->log + size, sizeof(member->log) - size, "%s\n", message);
}

void certify(struct member *member, const char *directory, lattice_holder_kind kind,
             const char *name, uint64_t lifetime_ms)
{
    lattice_pki_create(directory, 0, NULL);
    lattice_certificate_options options = { sizeof(options), name, NULL, lifetime_ms, kind };
    assert_ok(lattice_pki_issue(directory, &options, &last_error));
    const char *prefix = kind == LATTICE_HOLDER_MEMBER ? "member" : "node";
    member->ca = lattice__path_join(directory, "ca.crt");
    snprintf(member->cert.text, sizeof(member->cert), "%.200s/%s-%s.crt", directory, prefix, name);
    snprintf(member->key.text, sizeof(member->key), "%.200s/%s-%s.key", directory, prefix, name);
}

/* A bound socket that does not listen keeps the port from others while its member is down. The one
 * before it stays open, since the members still dial there. */
void move_to_new_port(struct member *member)
{
    struct sockaddr_in address = { AF_INET, .sin_addr = { htonl(INADDR_LOOPBACK) } };
    int fd = member->port_holder = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    ck_assert(bind(fd, (struct sockaddr *)&address, sizeof(address)) == 0 &&
              setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)) == 0 &&
              getsockname(fd, (struct sockaddr *)&address, &(socklen_t){ sizeof(address) }) == 0);
    snprintf(member->address, sizeof(member->address), "127.0.0.1:%u", ntohs(address.sin_port));
}

void set_up_members(void)
{
    make_scratch_directory();
    pki = lattice__path_join(scratch_directory, "pki");
    for (struct member *member = &members[1]; member < members_end; member++) {
        *member = (struct member){ .id = (uint32_t)(member - members) };
        char name[] = { (char)('0' + member->id), '\0' };
        member->directory = lattice__path_join(scratch_directory, name);
        certify(member, pki.text, LATTICE_HOLDER_MEMBER, name, 0);
        move_to_new_port(member);
        member->machine =
            (lattice_machine){ sizeof(lattice_machine), apply, save, restore, check, member };
        member->options = (lattice_quorum_options){
            .size = sizeof(member->options),
            .directory = member->directory.text,
            .log = keep_line,
            .log_userdata = member,
            .machine = &member->machine,
            .on_leadership = on_leadership,
            .userdata = member,
            .listen = member->address,
            .tls_ca = member->ca.text,
            .tls_cert = member->cert.text,
            .tls_key = member->key.text,
            .bootstrap = member->id == 1,
        };
    }
}

void tear_down_members(void)
{
    for (struct member *member = &members[1]; member < members_end; member++) {
        stop(member);
        close(member->port_holder);
    }
    remove_scratch_directory();
}

void set_election_timeouts(uint64_t timeout_ms)
{
    for (struct member *member = &members[1]; member < members_end; member++)
        member->options.election_timeout_ms = timeout_ms;
}

void set_snapshot_entries(uint64_t count)
{
    for (struct member *member = &members[1]; member < members_end; member++)
        member->options.snapshot_entries = count;
}

lattice_status try_start(struct member *member)
{
    lattice_status status = lattice_quorum_new(&member->options, &member->quorum, &last_error);
    member->options.bootstrap &= status != LATTICE_OK;
    member->is_leading &= status == LATTICE_OK;
    return status;
}

void start(struct member *member)
{
    *member->log = '\0';
    assert_ok(try_start(member));
}

void stop(struct member *member)
{
    lattice_quorum_free(MOVE(member->quorum));
    member->tally = (struct tally){ 0 };
    member->is_leading = member->is_frozen = false;
    member->restore_count = 0;
}

void wipe(struct member *member)
{
    stop(member);
    struct lattice__path aside = lattice__path_join(scratch_directory, "wiped-XXXXXX");
    ck_assert(mkdtemp(aside.text) && rename(member->directory.text, aside.text) == 0);
}

void form_quorum(uint32_t count)
{
    start(&members[1]);
    for (uint32_t id = 2; id <= count; id++)
        add(&members[id], LATTICE_MEMBER_VOTER);
    char expected[] = "1L 2V 3V 4V 5V";
    expected[3 * count - 1] = '\0';
    for (uint32_t id = 1; id <= count; id++)
        await_roster(&members[id], expected);
    for (uint32_t id = 1; count >= 3 && id <= count; id++)
        RUN_UNTIL(count_files(&members[id], "shared"));
}

uint64_t now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

static bool runs(const struct member *member)
{
    return member->quorum && !member->is_frozen && !member->failure.status;
}

static void give_up(const char *awaited)
{
    for (struct member *member = &members[1]; member < members_end; member++) {
        if (member->quorum)
            fprintf(stderr, "Member %u has %llu commands, lists \"%s\", and logged:\n%s",
                    member->id, (unsigned long long)member->tally.count, roster(member),
                    member->log);
    }
    ck_abort_msg("waited in vain for %s", awaited);
}

void run_members(uint64_t deadline_ms, const char *awaited)
{
    if (now_ms() > deadline_ms)
        give_up(awaited);
    struct pollfd watched[MOST_MEMBERS];
    nfds_t count = 0;
    int timeout_ms = 100;
    for (struct member *member = &members[1]; member < members_end; member++) {
        if (!runs(member))
            continue;
        watched[count++] = (struct pollfd){ lattice_quorum_get_fd(member->quorum), POLLIN };
        int wanted_ms = lattice_quorum_get_timeout_ms(member->quorum);
        timeout_ms = wanted_ms < 0 ? timeout_ms : LESSER(timeout_ms, wanted_ms);
    }
    poll(watched, count, timeout_ms);
    for (struct member *member = &members[1]; member < members_end; member++) {
        if (runs(member) && lattice_quorum_process(member->quorum, &member->failure) != LATTICE_OK)
            ck_assert_msg(member->may_fail, "member %u: %s", member->id, member->failure.message);
    }
}

void keep_outcome(const lattice_verdict *verdict, void *userdata)
{
    struct outcome *outcome = userdata;
    outcome->verdict = *verdict;
    outcome->count++;
}

lattice_status await(struct outcome *outcome)
{
    RUN_UNTIL(outcome->count);
    last_error = outcome->verdict.refusal;
    return last_error.status;
}

lattice_status commit_on(struct member *member, const char *text)
{
    struct outcome outcome = { 0 };
    lattice_command command = { (char *)text, strlen(text) };
    lattice_status status =
        lattice_quorum_propose(member->quorum, &command, keep_outcome, &outcome, &last_error);
    return status ? status : await(&outcome);
}

lattice_status confirm_on(struct member *member)
{
    struct outcome outcome = { 0 };
    lattice_status status =
        lattice_quorum_confirm(member->quorum, keep_outcome, &outcome, &last_error);
    return status ? status : await(&outcome);
}

lattice_status assign_on(struct member *member, uint32_t id, lattice_member_role role,
                         const char *address)
{
    struct outcome outcome = { 0 };
    lattice_status status = lattice_quorum_assign(member->quorum, id, role, address, keep_outcome,
                                                  &outcome, &last_error);
    return status ? status : await(&outcome);
}

static struct member *find_leader(void)
{
    for (struct member *member = &members[1]; member < members_end; member++) {
        if (runs(member) && member->is_leading)
            return member;
    }
    return NULL;
}

struct member *leader(void)
{
    RUN_UNTIL(find_leader());
    return find_leader();
}

void commit_many(unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        char text[32];
        snprintf(text, sizeof(text), "command %u", i);
        assert_ok(commit_on(leader(), text));
    }
}

void add(struct member *member, lattice_member_role role)
{
    if (!member->quorum)
        start(member);
    assert_ok(assign_on(leader(), member->id, role, member->address));
}

static bool all_agree(uint64_t count)
{
    const struct member *first = NULL;
    for (struct member *member = &members[1]; member < members_end; member++) {
        if (!runs(member))
            continue;
        first = first ? first : member;
        if (member->tally.count != count || member->tally.hash != first->tally.hash)
            return false;
    }
    return true;
}

void await_agreement(uint64_t count)
{
    RUN_UNTIL(all_agree(count));
}

void await_log(const struct member *member, const char *part)
{
    for (uint64_t deadline_ms = now_ms() + PATIENCE_MS; !strstr(member->log, part);)
        run_members(deadline_ms, part);
}

const char *roster(const struct member *viewer)
{
    static char text[128];
    lattice_member list[2 * MOST_MEMBERS];
    size_t count = lattice_quorum_get_members(viewer->quorum, list, ARRAY_LENGTH(list));
    *text = '\0';
    for (size_t i = 0; i < count; i++)
        snprintf(text + strlen(text), sizeof(text) - strlen(text), "%s%u%c%s", i ? " " : "",
                 list[i].id, "-SVL"[list[i].role], list[i].is_reachable ? "" : "?");
    return text;
}

void await_roster(const struct member *viewer, const char *expected)
{
    for (uint64_t deadline_ms = now_ms() + PATIENCE_MS; strcmp(roster(viewer), expected) != 0;)
        run_members(deadline_ms, expected);
}

lattice_member listing(const struct member *viewer, uint32_t id)
{
    lattice_member list[2 * MOST_MEMBERS];
    size_t count = lattice_quorum_get_members(viewer->quorum, list, ARRAY_LENGTH(list));
    for (size_t i = 0; i < count; i++) {
        if (list[i].id == id)
            return list[i];
    }
    return (lattice_member){ 0 };
}

static size_t find_files(const struct member *member, const char *pattern,
                         struct lattice__path *last)
{
    glob_t found = { 0 };
    glob(lattice__path_join(member->directory.text, pattern).text, 0, NULL, &found);
    size_t count = found.gl_pathc;
    *last = (struct lattice__path){ 0 };
    for (size_t i = 0; i < count; i++) {
        if (strverscmp(found.gl_pathv[i], last->text) > 0)
            snprintf(last->text, sizeof(last->text), "%s", found.gl_pathv[i]);
    }
    globfree(&found);
    return count;
}

size_t count_files(const struct member *member, const char *pattern)
{
    return find_files(member, pattern, &(struct lattice__path){ 0 });
}

struct lattice__path last_file(const struct member *member, const char *pattern)
{
    struct lattice__path last;
    ck_assert_msg(find_files(member, pattern, &last), "no file is like %s", pattern);
    return last;
}
