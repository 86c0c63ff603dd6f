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
        server_setting,
        "name=n1",
        "spool_dir=spool",
        "health.monitors=off",
        ("program_dir=" TEST_PROGRAM_DIR),
        NULL,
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

START_TEST(an_array_and_its_dependent_are_explained_changed_and_awaited)
{
    lattice_job_spec spec = {
        .size = sizeof(spec),
        .command = (const char *[]){ "sh", "-c", "exit $INDEX", NULL },
        .working_dir = scratch_directory,
        .task_group = "0,5,6",
        .flags = LATTICE_JOB_HOLD,
    };
    uint64_t array, task, dependent;
    assert_ok(lattice_client_submit(client, &spec, &array, &last_error));
    assert_ok(lattice_client_find_task(client, array, 6, &task, &last_error));
    ck_assert_uint_eq(task, array + 2);
    spec.task_group = NULL;
    spec.flags = 0;
    spec.depends_on = (lattice_job_dependency[]){ { "1_6", LATTICE_AFTER_FAILURE }, { NULL } };
    assert_ok(lattice_client_submit(client, &spec, &dependent, &last_error));

    lattice_job_explanation *why;
    assert_ok(lattice_client_explain(client, dependent, &why, &last_error));
    ck_assert_str_eq(why->reason, "dependency");
    ck_assert(why->state == LATTICE_JOB_PENDING && why->holder_count == 1);
    ck_assert_uint_eq(why->holders[0], task);
    lattice_job_explanation_free(why);

    lattice_job_change change = { sizeof(change), LATTICE_CHANGE_WALLTIME, 90, .nice = 7 };
    assert_ok(lattice_client_update(client, dependent, &change, &last_error));
    char *json;
    assert_ok(lattice_client_call(client, "GetAllocation", "{\"id\": 4}", &json, &last_error));
    assert_contains(json, "\"walltime_seconds\":90,");
    assert_contains(json, "\"nice\":0,");
    lattice_free(json);

    lattice_job *job;
    assert_fails(lattice_client_wait_array(client, array, 20, &job, &last_error),
                 LATTICE_ERR_TIMEOUT, "array 1 has not ended");
    assert_ok(lattice_client_release(client, array, &last_error));
    assert_ok(lattice_client_wait_array(client, array, 0, &job, &last_error));
    ck_assert(job->array_id == array && job->array_index == 5 && job->exit_code == 5);
    ck_assert_str_eq(job->vcluster, "default");
    lattice_job_free(job);
    assert_fails(lattice_client_wait_array(client, dependent, 0, &job, &last_error),
                 LATTICE_ERR_NOT_FOUND, "no array");
}
END_TEST

START_TEST(a_dag_is_submitted_from_a_file_and_awaited)
{
    FILE *file = fopen("flow.yaml", "w");
    ck_assert_ptr_nonnull(file);
    fputs("allocations:\n"
          "- {name: a, entrypoint: touch made}\n"
          "- {name: b, entrypoint: test ! -e made, depends_on: a}\n",
          file);
    fclose(file);
    lattice_job_spec defaults = { .size = sizeof(defaults), .working_dir = scratch_directory };
    uint64_t id;
    uint32_t count;
    lattice_job_state state;
    assert_ok(lattice_client_submit_dag(client, "flow.yaml", &defaults, &id, &count, &last_error));
    assert_ok(lattice_client_wait_dag(client, id, 0, &state, &last_error));
    ck_assert(count == 2 && state == LATTICE_JOB_FAILED && access("made", F_OK) == 0);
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
    tcase_add_test(tests, an_array_and_its_dependent_are_explained_changed_and_awaited);
    tcase_add_test(tests, a_dag_is_submitted_from_a_file_and_awaited);
    tcase_add_test(tests, a_stream_can_be_left_early_and_the_client_used_again);
    tcase_add_test(tests, the_library_handles_no_signal_and_reaps_no_child_of_its_hosts);
}
