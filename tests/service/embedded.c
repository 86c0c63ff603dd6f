/* A server, an agent and a client in one process, through the public headers alone. */
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../support/test.h"

#include <lattice/client.h>
#include <lattice/service.h>

static lattice_service *server, *agent;
static pthread_t server_thread, agent_thread;
static atomic_bool is_over;
static lattice_client *client;

static void *run_in_its_own_loop(void *service)
{
    return lattice_service_run(service, NULL) == LATTICE_OK ? service : NULL;
}

static void *run_in_our_loop(void *service)
{
    while (!is_over) {
        poll(&(struct pollfd){ lattice_service_get_fd(service), POLLIN }, 1,
             lattice_service_get_timeout_ms(service));
        if (lattice_service_process(service, NULL) != LATTICE_OK)
            return NULL;
    }
    return service;
}

static void set_up(void)
{
    make_scratch_directory();
    ck_assert_int_eq(chdir(scratch_directory), 0);
    char server_setting[128];
    snprintf(server_setting, sizeof(server_setting), "server=unix:%s/api.sock", scratch_directory);
    lattice_service_options options = { .size = sizeof(options) };
    options.settings = (const char *[]){ "data_dir=data", "api.socket=api.sock", NULL };
    assert_ok(lattice_server_new(&options, &server, &last_error));
    options.settings = (const char *[]){
        server_setting, "name=n1", "spool_dir=spool", ("program_dir=" TEST_PROGRAM_DIR), NULL,
    };
    assert_ok(lattice_agent_new(&options, &agent, &last_error));
    is_over = false;
    pthread_create(&server_thread, NULL, run_in_its_own_loop, server);
    pthread_create(&agent_thread, NULL, run_in_our_loop, agent);

    lattice_client_options client_options = { sizeof(client_options), "unix:api.sock", "",
                                              "/dev/null" };
    assert_ok(lattice_client_new(&client_options, &client, &last_error));
    char *node;
    while (lattice_client_call(client, "GetNode", "{\"id\": \"n1\"}", &node, &last_error) !=
           LATTICE_OK)
        ck_assert_int_eq(last_error.status, LATTICE_ERR_NOT_FOUND);
    lattice_free(node);
}

static void stop(lattice_service *service, pthread_t thread)
{
    void *result;
    lattice_service_stop(service);
    pthread_join(thread, &result);
    ck_assert_ptr_eq(result, service);
    lattice_service_free(service);
}

static void tear_down(void)
{
    is_over = true;
    lattice_client_free(client);
    stop(agent, agent_thread);
    stop(server, server_thread);
    remove_scratch_directory();
}

static uint64_t submit(const char *command, uint64_t flags)
{
    lattice_job_spec spec = {
        .size = sizeof(spec),
        .command = (const char *[]){ "sh", "-c", command, NULL },
        .environment = (const char *[]){ "WORD=hello", "LATTICE_TOKEN=secret", NULL },
        .working_dir = scratch_directory,
        .flags = flags,
    };
    uint64_t id;
    assert_ok(lattice_client_submit(client, &spec, &id, &last_error));
    return id;
}

static int keep_first(const char *data, size_t size, void *text)
{
    snprintf(text, 256, "%.*s", (int)size, data);
    return 1;
}

START_TEST(a_job_is_submitted_released_awaited_and_read)
{
    uint64_t id = submit("echo $WORD$LATTICE_TOKEN; exit 3", LATTICE_JOB_HOLD);
    lattice_job *job;
    assert_fails(lattice_client_wait(client, id, 20, &job, &last_error), LATTICE_ERR_TIMEOUT,
                 "has not ended");
    assert_ok(lattice_client_dup_job(client, id, &job, &last_error));
    ck_assert(job->state == LATTICE_JOB_PENDING && job->exit_code == -1 && job->node_count == 0);
    ck_assert_str_eq(job->reason, "held");
    lattice_job_free(job);

    assert_ok(lattice_client_release(client, id, &last_error));
    assert_ok(lattice_client_wait(client, id, 0, &job, &last_error));
    ck_assert(job->state == LATTICE_JOB_FAILED && job->exit_code == 3 && job->attempt == 1);
    ck_assert_str_eq(job->nodes[0], "n1");
    lattice_job_free(job);
    char output[256];
    assert_ok(lattice_client_read_logs(client, id, 0, 0, keep_first, output, &last_error));
    ck_assert_str_eq(output, "hello\n");
}
END_TEST

START_TEST(a_stream_can_be_left_early_and_the_client_used_again)
{
    uint64_t id = submit("true", LATTICE_JOB_HOLD);
    char first[256];
    assert_ok(
        lattice_client_stream(client, "Watch", "{\"id\": 1}", keep_first, first, &last_error));
    assert_contains(first, "\"state\":\"Pending\"");
    assert_ok(lattice_client_cancel(client, id, &last_error));
    assert_fails(lattice_client_release(client, id, &last_error), LATTICE_ERR_STATE,
                 "as Cancelled");
    assert_contains(last_error.hint, "Submit it again");
    assert_fails(lattice_client_call(client, "ListNode", NULL, &(char *){ NULL }, &last_error),
                 LATTICE_ERR_UNSUPPORTED, "no method");
    assert_contains(last_error.hint, "ListNodes");
}
END_TEST

START_TEST(the_library_handles_no_signal_and_reaps_no_child_of_its_hosts)
{
    pid_t own_child = fork();
    if (own_child == 0)
        _exit(42);
    lattice_job *job;
    assert_ok(lattice_client_wait(client, submit("true", 0), 0, &job, &last_error));
    lattice_job_free(job);

    int status;
    ck_assert_int_eq(waitpid(own_child, &status, 0), own_child);
    ck_assert_int_eq(WEXITSTATUS(status), 42);
    struct sigaction child_action, pipe_action;
    sigaction(SIGCHLD, NULL, &child_action);
    sigaction(SIGPIPE, NULL, &pipe_action);
    ck_assert(child_action.sa_handler == SIG_DFL && pipe_action.sa_handler == SIG_DFL);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, a_job_is_submitted_released_awaited_and_read);
    tcase_add_test(tests, a_stream_can_be_left_early_and_the_client_used_again);
    tcase_add_test(tests, the_library_handles_no_signal_and_reaps_no_child_of_its_hosts);
}
