#include "fixture.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "system/net/socket.h"
#include "system/runtime/step_files.h"

PB(StepPlan) plan;
PB(StepSpec) spec;
struct node nodes[DEEP];
char *short_wait;
struct client client;
PB(StepEnd) *reported;

static struct lattice__loop loop;
static struct lattice__arena arena;
static uint8_t key[LATTICE__CONDUIT_KEY_BYTES] = "the key of a step";

static void open_fixture(void)
{
    make_scratch_directory();
    ck_assert_int_eq(chdir(scratch_directory), 0);
    assert_ok(lattice__loop_open(&loop, &last_error));
    /* As a supervisor does, it gets what a lattice-step leaves. */
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    lattice__buffer_append_text(&client.out, "");
    lattice__buffer_append_text(&client.err, "");
    lattice__buffer_append_text(&client.notices, "");
}

static void close_fixture(void)
{
    for (size_t i = 0; i < plan.n_nodes; i++)
        lattice__conduit_free(nodes[i].agent);
    detach(&client);
    lattice__window_clear(&client.window);
    lattice__buffer_clear(&client.out);
    lattice__buffer_clear(&client.err);
    lattice__buffer_clear(&client.notices);
    lattice__loop_close(&loop);
    lattice__arena_clear(&arena);
    remove_scratch_directory();
}

void add_fixture(TCase *tests)
{
    tcase_add_checked_fixture(tests, open_fixture, close_fixture);
}

void lay_out(uint32_t node_count, uint32_t ranks, const char *script)
{
    static PB(StepId) id = { PROTOBUF_C_MESSAGE_INIT(PB_TYPE(step_id)), 42, 1, 7 };
    static char env[] = "PATH=/usr/bin:/bin\0FROM=plan", *command[] = { "sh", "-c", NULL };
    static PB(StepNode) *entries[DEEP];
    static uint32_t rank_nodes[MOST_RANKS];
    command[2] = (char *)script;
    spec = (PB(StepSpec))PB_INIT(STEP_SPEC);
    spec.command = command;
    spec.n_command = ARRAY_LENGTH(command);
    spec.inherited_env = PB_BYTES_OF(env);
    spec.working_dir = scratch_directory;
    spec.attached = true;

    for (uint32_t i = 0; i < node_count; i++) {
        struct node *node = &nodes[i];
        *node = (struct node){ PB_INIT(STEP_ORDER), PB_INIT(STEP_NODE) };
        snprintf(node->name, sizeof(node->name), "n%u", (uint8_t)i);
        node->order.id = &id;
        node->order.key = PB_BYTES_OF(key);
        node->order.index = i;
        node->order.version = LATTICE__STEP_PROTOCOL_VERSION;
        node->order.address = node->entry.address = "127.0.0.1";
        node->entry.name = node->name;
        entries[i] = &node->entry;
    }
    for (uint32_t rank = 0; rank < ranks; rank++)
        rank_nodes[rank] = rank * node_count / ranks;
    plan = (PB(StepPlan))PB_INIT(STEP_PLAN);
    plan.id = &id;
    plan.spec = &spec;
    plan.nodes = entries;
    plan.n_nodes = node_count;
    plan.rank_nodes = rank_nodes;
    plan.n_rank_nodes = ranks;
    plan.job_name = "job";
    plan.user = "ada";
}

static const char *path_of(const struct node *node, const char *suffix)
{
    return lattice__arena_format(&arena, "%s/%s.%s", scratch_directory, node->name, suffix);
}

static _Noreturn void become_step(const int fds[3])
{
    int null = open("/dev/null", O_RDWR), high[3];
    for (int i = 0; i < 3; i++)
        high[i] = fcntl(fds[i], F_DUPFD, 100);
    dup2(null, STDIN_FILENO);
    for (int i = 0; i < 3; i++)
        dup2(high[i], LATTICE__STEP_LISTENER_FD + i);
    close_range(LATTICE__STEP_END_FD + 1, ~0U, 0);
    sigset_t relay;
    sigemptyset(&relay);
    sigaddset(&relay, LATTICE__STEP_RELAY_SIGNAL);
    sigprocmask(SIG_SETMASK, &relay, NULL);
    setsid();
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    execle(TEST_PROGRAM_DIR "/lattice-step", "lattice-step", NULL,
           (char *[]){ "LATTICE_ENDPOINT=supervisor", short_wait, NULL });
    _exit(EXIT_FAILURE);
}

void start_node(struct node *node)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer order = { 0 };
    lattice__message_pack(&node->order, &order);
    int fds[] = {
        lattice__unix_listen(path_of(node, "sock"), SOCK_STREAM),
        memfd_create("order", MFD_CLOEXEC),
        open(path_of(node, "end"), O_WRONLY | O_CREAT | O_CLOEXEC, 0600),
    };
    ck_assert_int_eq(pwrite(fds[1], order.data, order.size, 0), (ssize_t)order.size);
    node->pid = fork();
    if (node->pid == 0)
        become_step(fds);
    for (size_t i = 0; i < ARRAY_LENGTH(fds); i++)
        ck_assert_int_eq(close(fds[i]), 0);
}

static struct lattice__conduit *call(const struct node *node, bool is_direct,
                                     const struct lattice__conduit_ops *ops, void *userdata)
{
    struct lattice__conduit_options options = {
        &loop, ops, userdata, is_direct ? key : NULL, 2 * LATTICE__WINDOW_DATA_BYTES, 600000,
    };
    if (is_direct)
        return lattice__conduit_dial(&options, node->entry.address, (uint16_t)node->entry.port);
    int fd = lattice__unix_connect(path_of(node, "sock"), SOCK_STREAM);
    ck_assert_int_ge(fd, 0);
    return lattice__conduit_open(&options, fd);
}

static void on_agent_packet(struct lattice__conduit *conduit, PB(StepPacket) *packet,
                            void *userdata)
{
    struct node *node = userdata;
    if (packet->kind_case == PB_KIND(STEP_PACKET, READY)) {
        node->ready = lattice__message_copy(&arena, packet->ready);
        node->entry.port = packet->ready->port;
        return;
    }
    ck_assert_int_eq(packet->kind_case, PB_KIND(STEP_PACKET, END));
    ck_assert_ptr_eq(node, &nodes[0]);
    reported = lattice__message_copy(&arena, packet->end);
    lattice__conduit_send(conduit, &PB_PACKET(RECORDED, .recorded = true));
}

static void on_agent_closed(struct lattice__conduit *conduit, const char *cause, void *userdata)
{
    (void)conduit, (void)cause;
    lattice__conduit_free(MOVE(((struct node *)userdata)->agent));
}

void adopt(struct node *node)
{
    static const struct lattice__conduit_ops ops = { on_agent_packet, on_agent_closed };
    node->ready = NULL;
    node->agent = call(node, false, &ops, node);
    lattice__conduit_send(node->agent, &PB_PACKET(ADOPT, .adopt = true));
    RUN_UNTIL(node->ready);
}

void start_nodes(void)
{
    for (size_t i = 0; i < plan.n_nodes; i++)
        start_node(&nodes[i]);
    for (size_t i = 0; i < plan.n_nodes; i++)
        adopt(&nodes[i]);
}

void send_plan(void)
{
    lattice__conduit_send(nodes[0].agent, &PB_PACKET(PLAN, .plan = &plan));
    RUN_UNTIL(!nodes[0].agent || lattice__conduit_get_backlog(nodes[0].agent) == 0);
}

static void pump(struct client *who)
{
    if (!who->conduit || !who->is_attached)
        return;
    if (!who->is_stalled)
        lattice__window_finish(&who->window, who->window.arrived);
    for (PB(StepInput) *input; (input = lattice__window_next(&who->window));)
        lattice__conduit_send(who->conduit, &PB_PACKET(INPUT, .input = input));
    PB(StepInput) receipt = PB_INIT(STEP_INPUT);
    receipt.received = who->window.received;
    if (lattice__window_take_debt(&who->window))
        lattice__conduit_send(who->conduit, &PB_PACKET(INPUT, .input = &receipt));
}

static void on_output(struct lattice__conduit *conduit, PB(StepPacket) *packet, void *userdata)
{
    (void)conduit;
    struct client *who = userdata;
    const PB(StepOutput) *output = packet->output;
    if (output->kind_case == PB_KIND(STEP_OUTPUT, ATTACHED)) {
        ck_assert_uint_eq(output->attached, plan.id->step);
        lattice__window_resume(&who->window, output->received);
        who->is_attached = true;
    } else if (!lattice__window_accept(&who->window, output->sequence, output->received)) {
        return;
    }
    if (output->kind_case == PB_KIND(STEP_OUTPUT, DATA))
        lattice__buffer_append(&who->out, output->data.data, output->data.len);
    else if (output->kind_case == PB_KIND(STEP_OUTPUT, ERROR_DATA))
        lattice__buffer_append(&who->err, output->error_data.data, output->error_data.len);
    else if (output->kind_case == PB_KIND(STEP_OUTPUT, NOTICE))
        lattice__buffer_format(&who->notices, "%s\n", output->notice);
    else if (output->kind_case == PB_KIND(STEP_OUTPUT, END))
        who->end = lattice__message_copy(&arena, output->end);
    pump(who);
}

static void on_client_closed(struct lattice__conduit *conduit, const char *cause, void *userdata)
{
    (void)conduit, (void)cause;
    detach(userdata);
}

void attach(struct client *who, bool is_direct)
{
    static const struct lattice__conduit_ops ops = { on_output, on_client_closed };
    PB(AttachStart) start = PB_INIT(ATTACH_START);
    start.resumable = true;
    PB(StepInput) input = PB_FROM_CLIENT(START, .start = &start, .received = who->window.received);
    who->conduit = call(&nodes[0], is_direct, &ops, who);
    lattice__conduit_send(who->conduit, &PB_PACKET(INPUT, .input = &input));
}

void detach(struct client *who)
{
    lattice__conduit_free(MOVE(who->conduit));
    who->is_attached = false;
}

void send_input(PB(StepInput) input)
{
    ck_assert(lattice__window_add(&client.window, &input));
    pump(&client);
}

void type(const char *text)
{
    SEND(DATA, .data = { strlen(text), (uint8_t *)text });
}

void kill_node(struct node *node)
{
    kill(node->pid, SIGKILL);
    waitpid(node->pid, NULL, 0);
    node->pid = 0;
}

void turn(void)
{
    pump(&client);
    assert_ok(lattice__loop_process(&loop, &last_error));
    if (lattice__loop_get_timeout_ms(&loop) != 0)
        poll(&(struct pollfd){ lattice__loop_get_fd(&loop), POLLIN }, 1, 5);
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        for (size_t i = 0; i < plan.n_nodes; i++) {
            if (nodes[i].pid != pid)
                continue;
            ck_assert_int_eq(status, 0);
            nodes[i].pid = 0;
        }
    }
}

void start(void)
{
    start_nodes();
    send_plan();
    if (spec.attached)
        attach(&client, false);
}

const PB(StepEnd) *finish(void)
{
    for (size_t i = 0; i < plan.n_nodes; i++)
        RUN_UNTIL(!nodes[i].pid && !nodes[i].agent);
    bool has_client = client.conduit != NULL;
    RUN_UNTIL(!client.conduit);

    OWNED(lattice__buffer_clear) struct lattice__buffer bytes = { 0 };
    PB(StepEnd) *filed;
    assert_ok(lattice__file_read(path_of(&nodes[0], "end"), 1 << 20, &bytes, &last_error));
    assert_ok(lattice__message_unpack(&arena, PB_TYPE(step_end), bytes.data, bytes.size, &filed,
                                      &last_error));
    ck_assert(!reported || lattice__message_equal(reported, filed));
    ck_assert(!(has_client || client.end) ||
              (client.end && lattice__message_equal(client.end, filed)));
    return filed;
}

const PB(StepEnd) *run(void)
{
    start();
    return finish();
}

size_t count_in(const char *text, const char *part)
{
    size_t count = 0;
    for (const char *at = text; (at = strstr(at, part)); at++)
        count++;
    return count;
}

const char *read_file(const char *name)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer text = { 0 };
    lattice__file_read(name, 64 << 20, &text, NULL);
    return text.size ? lattice__arena_memdup(&arena, text.data, text.size) : "";
}

void write_file(const char *name, const char *text)
{
    assert_ok(lattice__file_replace(name, text, strlen(text), 0700, false, &last_error));
}

static int compare_lines(const void *a, const void *b)
{
    return strverscmp(*(char *const *)a, *(char *const *)b);
}

const char *sorted(const char *text)
{
    char *rest = lattice__arena_strdup(&arena, text);
    char **lines = lattice__arena_calloc(&arena, strlen(text) + 1, sizeof(*lines));
    size_t count = 0;
    while (rest && *rest)
        lines[count++] = strsep(&rest, "\n");
    qsort(lines, count, sizeof(*lines), compare_lines);
    char *joined = lattice__arena_calloc(&arena, strlen(text) + 2, 1), *end = joined;
    for (size_t i = 0; i < count; i++)
        end = stpcpy(stpcpy(end, lines[i]), "\n");
    return joined;
}

bool is_alive(long pid)
{
    ck_assert_int_gt(pid, 1);
    return kill((pid_t)pid, 0) == 0;
}
