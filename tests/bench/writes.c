/* One gRPC client for both Lattice and etcd. A write is a put, or a submission with a request id.
 *     bench-writes KIND load CLIENTS COUNT ENDPOINT    prints writes a second, and p50 and p99 in
 * ms bench-writes KIND failover PID ENDPOINT...       kills PID, and prints the ms until a write
 * succeeds KIND is etcd, held or runnable; the last two are jobs, and take LATTICE_TOKEN. */
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "bench.h"
#include "etcd.pb-c.h"
#include "system/net/channel.h"

enum {
    PAYLOAD_BYTES = 256,
    MOST_CLIENTS = 256,
    /* A write that reaches etcd during an election hangs for seconds, so none is waited for. */
    PROBE_MS = 5,
};

struct client {
    struct lattice__endpoint endpoint;
    struct lattice__channel *channel;
    uint64_t start_ns;
};

static struct lattice__loop loop;
static const struct lattice__network network = { &loop };
static struct client clients[MOST_CLIENTS];
static size_t client_count, sent_count, done_count, wanted_count;
static uint64_t *latencies_ns;
static struct lattice__timer *probe_timer;
static const char *kind;

static lattice_status ignore_reply(void *reply, void *userdata, lattice_error *unused)
{
    (void)reply, (void)userdata, (void)unused;
    return LATTICE_OK;
}

static void start_write(struct client *client,
                        void (*on_end)(const lattice_error *failure, void *userdata))
{
    char key[48], payload[PAYLOAD_BYTES + 1] = "";
    snprintf(key, sizeof(key), "%d-%zu", getpid(), sent_count++);
    memset(payload, 'x', PAYLOAD_BYTES);

    Etcdserverpb__PutRequest put = ETCDSERVERPB__PUT_REQUEST__INIT;
    put.key = (ProtobufCBinaryData){ strlen(key), (uint8_t *)key };
    put.value = (ProtobufCBinaryData){ PAYLOAD_BYTES, (uint8_t *)payload };
    PB(AllocationSpec) spec = PB_INIT(ALLOCATION_SPEC);
    spec.entrypoint = "true";
    spec.comment = payload;
    spec.hold = strcmp(kind, "held") == 0;
    PB(SubmitRequest) submit = PB_INIT(SUBMIT_REQUEST);
    submit.allocation = &spec;

    bool is_etcd = strcmp(kind, "etcd") == 0;
    const ProtobufCServiceDescriptor *service =
        is_etcd ? &etcdserverpb__kv__descriptor : PB_TYPE(allocation_service);
    struct lattice__channel_call call = {
        service,
        protobuf_c_service_descriptor_get_method_by_name(service, is_etcd ? "Put" : "Submit"),
        ignore_reply,
        on_end,
        client,
        is_etcd ? NULL : getenv("LATTICE_TOKEN"),
        is_etcd ? NULL : key,
    };
    struct lattice__stream *stream;
    client->start_ns = uv_hrtime();
    require(lattice__channel_start(client->channel, &call, &stream, &error) == LATTICE_OK);
    lattice__stream_send(stream, is_etcd ? &put.base : &submit.base, true);
}

static void connect_client(struct client *client)
{
    client->channel = lattice__channel_new(&network, &client->endpoint, 0);
    require(client->channel != NULL);
}

static void add_client(const char *endpoint)
{
    require(client_count < MOST_CLIENTS &&
            lattice__endpoint_parse(endpoint, &clients[client_count].endpoint, &error) ==
                LATTICE_OK);
    connect_client(&clients[client_count++]);
}

static void on_written(const lattice_error *failure, void *userdata)
{
    struct client *client = userdata;
    if (failure)
        error = *failure;
    require(!failure);
    latencies_ns[done_count++] = uv_hrtime() - client->start_ns;
    if (sent_count < wanted_count)
        start_write(client, on_written);
    else if (done_count == wanted_count)
        lattice__loop_stop(&loop);
}

static int by_size(const void *a, const void *b)
{
    return (*(const uint64_t *)a > *(const uint64_t *)b) -
           (*(const uint64_t *)a < *(const uint64_t *)b);
}

static double percentile_ms(size_t percent)
{
    size_t place = wanted_count * percent / 100;
    return (double)latencies_ns[place] / 1e6;
}

static uint64_t number(const char *text)
{
    uint64_t value = 0;
    require(lattice__text_to_number(text, &value) && value > 0);
    return GREATER(value, 1);
}

static void load(char **words)
{
    wanted_count = number(words[1]);
    latencies_ns = calloc(wanted_count, sizeof(*latencies_ns));
    require(latencies_ns != NULL);
    uint64_t start_ns = uv_hrtime();
    while (client_count < LESSER(number(words[0]), wanted_count)) {
        add_client(words[2]);
        start_write(&clients[client_count - 1], on_written);
    }
    require(lattice__loop_run(&loop, &error) == LATTICE_OK);
    double rate = (double)wanted_count * 1e9 / (double)(uv_hrtime() - start_ns);
    qsort(latencies_ns, wanted_count, sizeof(*latencies_ns), by_size);
    printf("%f %f %f\n", rate, percentile_ms(50), percentile_ms(99));
}

static void on_probed(const lattice_error *failure, void *userdata)
{
    (void)userdata;
    if (!failure)
        lattice__loop_stop(&loop);
}

static void probe(void *unused)
{
    (void)unused;
    for (struct client *client = clients; client < clients + client_count; client++) {
        if (!lattice__channel_has_room(client->channel)) /* The full one is left to its answers. */
            connect_client(client);
        start_write(client, on_probed);
    }
    lattice__timer_start(probe_timer, PROBE_MS);
}

static void fail_over(char **words)
{
    for (char **endpoint = words + 1; *endpoint; endpoint++)
        add_client(*endpoint);
    probe_timer = lattice__timer_new(&loop, probe, NULL);
    require(probe_timer != NULL);
    uint64_t start_ns = uv_hrtime();
    require(kill((pid_t)number(words[0]), SIGKILL) == 0);
    lattice__timer_start(probe_timer, PROBE_MS);
    require(lattice__loop_run(&loop, &error) == LATTICE_OK);
    printf("%f\n", (double)(uv_hrtime() - start_ns) / 1e6);
}

int main(int argc, char **argv)
{
    require(argc == 6 && lattice__loop_open(&loop, &error) == LATTICE_OK);
    kind = argv[1];
    (strcmp(argv[2], "load") == 0 ? load : fail_over)(argv + 3);
    return EXIT_SUCCESS;
}
