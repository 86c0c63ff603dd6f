/* Many simulated agents in one process, each with its own certificate and connection. They report
 * and fail over as a real one does, and end each job at once without running it.
 *     bench-agents PKI_DIRECTORY COUNT ENDPOINTS
 * They are s1 and onward. It prints a line each time that all of them are connected. */
#include <string.h>
#include <sys/resource.h>

#include "base/text.h"
#include "bench.h"
#include "core/control/heartbeat.h"
#include "service/service.h"
#include "system/net/channel.h"
#include "system/os/clock.h"

enum {
    FIRST_REDIAL_MS = 20,
    LONGEST_REDIAL_MS = 1000,
};

struct agent {
    char name[24];
    struct lattice__network network;
    struct lattice__channel *channel;
    struct lattice__stream *stream;
    struct lattice__timer *timer;
    struct lattice__task dial;
    size_t server, failure_count;
    uint64_t heartbeat_ms, sequence, redial_ms;
    bool is_welcome;
};

static struct lattice__loop loop;
static struct lattice__endpoints servers;
static uint64_t agent_count, welcome_count, dial_count;

static void end_at_once(struct agent *agent, const PB(Assignment) *assignment)
{
    PB(Outcome) outcome = PB_INIT(OUTCOME);
    outcome.kind = PB_ENUM(OUTCOME_KIND, EXITED);
    outcome.has_exit_code_case = PB_HAS(OUTCOME, EXIT_CODE);
    PB(Report) report = PB_INIT(REPORT);
    report.allocation = assignment->allocation;
    report.attempt = assignment->attempt;
    report.outcome = &outcome;
    lattice__stream_send(agent->stream, &PB_TO_SERVER(REPORT, .report = &report), false);
}

static lattice_status on_message(void *received, void *userdata, lattice_error *unused)
{
    (void)unused;
    struct agent *agent = userdata;
    const PB(ServerMessage) *message = received;
    if (message->kind_case == PB_KIND(SERVER_MESSAGE, ASSIGNMENTS) &&
        message->assignments->n_assignments && message->assignments->assignments[0]->launch)
        end_at_once(agent, message->assignments->assignments[0]);
    if (message->kind_case != PB_KIND(SERVER_MESSAGE, WELCOME))
        return LATTICE_OK;
    agent->is_welcome = true;
    agent->failure_count = 0;
    agent->redial_ms = FIRST_REDIAL_MS;
    agent->heartbeat_ms = message->welcome->heartbeat_interval_ms;
    lattice__channel_set_patience(agent->channel,
                                  lattice__heartbeat_patience_ms(agent->heartbeat_ms));
    lattice__timer_start(agent->timer,
                         lattice__heartbeat_delay_ms(agent->heartbeat_ms, lattice__wall_ms()));
    if (++welcome_count == agent_count) {
        printf("%llu\n", (unsigned long long)dial_count);
        fflush(stdout);
        dial_count = 0;
    }
    return LATTICE_OK;
}

static void on_end(const lattice_error *failure, void *userdata)
{
    struct agent *agent = userdata;
    if (failure && failure->status != LATTICE_ERR_UNAVAILABLE) {
        error = *failure;
        require(false);
    }
    welcome_count -= agent->is_welcome;
    agent->is_welcome = false;
    agent->stream = NULL;

    size_t next = (agent->server + 1) % servers.count;
    uint64_t delay_ms = ++agent->failure_count % servers.count ? 0 : agent->redial_ms;
    for (size_t i = 0; i < servers.count; i++) {
        if (strcmp(servers.items[i].text, lattice__channel_get_leader(agent->channel)) == 0) {
            next = i;
            delay_ms = 0;
        }
    }
    agent->server = next;
    agent->redial_ms = LESSER(agent->redial_ms + delay_ms, LONGEST_REDIAL_MS);
    lattice__timer_start(agent->timer, delay_ms);
}

static void dial(void *userdata)
{
    struct agent *agent = userdata;
    const ProtobufCServiceDescriptor *service = PB_TYPE(agent_service);
    struct lattice__channel_call call = { service, &service->methods[0], on_message, on_end,
                                          agent };
    lattice__channel_free(agent->channel);
    agent->channel = lattice__channel_new(&agent->network, &servers.items[agent->server],
                                          lattice__heartbeat_patience_ms(agent->heartbeat_ms));
    require(agent->channel &&
            lattice__channel_start(agent->channel, &call, &agent->stream, &error) == LATTICE_OK);
    dial_count++;

    PB(NodeAttributes) attributes = PB_INIT(NODE_ATTRIBUTES);
    attributes.cpus = 64;
    PB(Hello) hello = PB_INIT(HELLO);
    hello.protocol_version = LATTICE__AGENT_PROTOCOL_VERSION;
    hello.node = hello.incarnation = agent->name;
    hello.agent_version = "simulated";
    hello.attributes = &attributes;
    lattice__stream_send(agent->stream, &PB_TO_SERVER(HELLO, .hello = &hello), false);
}

static void on_timer(void *userdata)
{
    struct agent *agent = userdata;
    if (!agent->stream) {
        /* All in one turn of this process would outlast their own timeouts. */
        lattice__task_defer_slow(&agent->dial, &loop, false);
        return;
    }
    PB(Heartbeat) heartbeat = PB_INIT(HEARTBEAT);
    heartbeat.sequence = ++agent->sequence;
    lattice__stream_send(agent->stream, &PB_TO_SERVER(HEARTBEAT, .heartbeat = &heartbeat), false);
    lattice__timer_start(agent->timer,
                         lattice__heartbeat_delay_ms(agent->heartbeat_ms, lattice__wall_ms()));
}

static void open_agent(struct agent *agent, const char *pki, size_t number)
{
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    snprintf(agent->name, sizeof(agent->name), "s%zu", number);
    struct lattice__tls_files files = {
        lattice__arena_format(&arena, "%s/ca.crt", pki),
        lattice__arena_format(&arena, "%s/node-%s.crt", pki, agent->name),
        lattice__arena_format(&arena, "%s/node-%s.key", pki, agent->name)
    };
    agent->network.loop = &loop;
    agent->heartbeat_ms = LATTICE__USUAL_HEARTBEAT_MS;
    agent->dial = (struct lattice__task){ dial, agent };
    agent->redial_ms = FIRST_REDIAL_MS;
    agent->timer = lattice__timer_new(&loop, on_timer, agent);
    require(!arena.failed && agent->timer &&
            lattice__tls_new(&files, &(struct lattice__log){ 0 }, &agent->network.tls, &error) ==
                LATTICE_OK);
}

int main(int argc, char **argv)
{
    struct lattice__arena arena = { 0 };
    struct rlimit files;
    require(argc == 4 && lattice__text_to_number(argv[2], &agent_count) &&
            getrlimit(RLIMIT_NOFILE, &files) == 0);
    require(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max }) == 0);
    require(lattice__endpoints_parse(argv[3], &arena, &servers, &error) == LATTICE_OK &&
            lattice__loop_open(&loop, &error) == LATTICE_OK);
    struct agent *agents = lattice__arena_calloc(&arena, agent_count, sizeof(*agents));
    require(agents != NULL);
    for (size_t i = 0; i < agent_count; i++)
        open_agent(&agents[i], argv[1], i + 1);
    for (size_t i = 0; i < agent_count; i++)
        lattice__timer_start(agents[i].timer, 0);
    require(lattice__loop_run(&loop, &error) == LATTICE_OK);
    return EXIT_SUCCESS;
}
