#include "../../support/test.h"

#include "core/message/job.h"
#include "core/message/json.h"
#include "core/slurm/dag_file.h"

static struct lattice__arena arena;
static struct lattice__buffer warnings;

static lattice_status load_script(const char *path, struct lattice__buffer *text, void *unused,
                                  lattice_error *error)
{
    (void)unused;
    static const char *const files[][2] = {
        { "job.sh",
          "#!/bin/sh\n#SBATCH -N3 -t5 -J other -d singleton\n#LATTICE --tag b=2\ntrue\n" },
        { "bare.sh", "#!/bin/sh\n#SBATCH --export=NONE -D sub\ntrue\n" },
        { "bad.sh", "#!/bin/sh\n#SBATCH -N two\ntrue\n" },
    };
    for (size_t i = 0; i < ARRAY_LENGTH(files); i++) {
        if (strcmp(path, files[i][0]) != 0)
            continue;
        lattice__buffer_append_text(text, files[i][1]);
        return text->failed ? lattice__fail_nomem(error) : LATTICE_OK;
    }
    return lattice__fail(error, LATTICE_ERR_NOT_FOUND, "Check the path.", "there is no %s", path);
}

static void keep_warning(lattice_log_level level, const char *message, void *unused)
{
    (void)level, (void)unused;
    lattice__buffer_format(&warnings, "%s\n", message);
}

static lattice_status read_tree(struct lattice__arena *into, const struct lattice__value *root,
                                PB(DagSpec) **dag)
{
    static const char *const environment[] = { "HOME=/home", "LATTICE_TOKEN=secret", NULL };
    lattice_job_spec spec = { sizeof(spec), .environment = environment, .working_dir = "/work" };
    PB(AllocationSpec) *submitter;
    TRY(lattice__spec_to_message(into, &spec, &submitter, &last_error));
    struct lattice__dag_reader reader = {
        .arena = into,
        .context = { sizeof(reader.context), .environment = environment, .current_dir = "/work" },
        .submitter = submitter,
        .load_script = load_script,
        .log = &(struct lattice__log){ keep_warning },
    };
    return lattice__dag_read(&reader, root, dag, &last_error);
}

static lattice_status try_read(const char *text, PB(DagSpec) **dag)
{
    const struct lattice__value *root;
    TRY(lattice__document_read(&arena, text, strlen(text), "flow.yaml", &root, &last_error));
    return read_tree(&arena, root, dag);
}

static PB(DagSpec) *read_dag(const char *text)
{
    PB(DagSpec) *dag = NULL;
    assert_ok(try_read(text, &dag));
    return dag;
}

static const char *as_json(const void *message)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer json = { 0 };
    lattice__json_write(message, &json);
    return lattice__arena_strdup(&arena, json.data);
}

START_TEST(the_flat_form_and_the_nested_one_say_the_same)
{
    PB(DagSpec) *flat = read_dag("name: flow\n"
                                 "allocations:\n"
                                 "- name: train\n"
                                 "  entrypoint: run $INDEX\n"
                                 "  nodes: 2-4\n"
                                 "  gpus-per-node: 4\n"
                                 "  constraint: [ib, nvme]\n"
                                 "  topology: tight\n"
                                 "  exclusive: yes\n"
                                 "  hold: false\n"
                                 "  requeue: false\n"
                                 "  walltime: 72h\n"
                                 "  output: out.txt\n"
                                 "  array: 0-9\n"
                                 "  concurrency: 2\n"
                                 "  depends_on: [stage, stage: any, 'db:mutex']\n"
                                 "- {name: stage, command: [cp, a, 1]}\n");
    PB(DagSpec) *nested =
        read_dag("dag:\n"
                 "  name: flow\n"
                 "  allocations:\n"
                 "  - id: train\n"
                 "    type: task_group\n"
                 "    template:\n"
                 "      entrypoint: run $INDEX\n"
                 "      output: out.txt\n"
                 "      resources:\n"
                 "        nodes: {min: 2, max: 4}\n"
                 "        exclusive: true\n"
                 "        constraints: {gpu_count: 4, features: [ib, nvme], topology: tight}\n"
                 "      lifecycle: {walltime: 72h, requeue: never}\n"
                 "    range: {start: 0, end: 9}\n"
                 "    concurrency: 2\n"
                 "    depends_on:\n"
                 "    - {ref: stage, condition: success}\n"
                 "    - {ref: stage, condition: any}\n"
                 "    - {ref: db, condition: mutex}\n"
                 "  - {id: stage, command: [cp, a, '1']}\n");
    ck_assert_msg(lattice__message_equal(flat, nested), "%.1000s\n%.1000s", as_json(flat),
                  as_json(nested));
    const PB(AllocationSpec) *train = flat->allocations[0];
    ck_assert_uint_eq(train->lifecycle->walltime_seconds, 259200);
    ck_assert_uint_eq(train->resources->max_nodes, 4);
    ck_assert_uint_eq(train->n_depends_on, 3);
    assert_contains(as_json(train->task_group), "{\"indices\":\"0-9\",\"concurrency\":2}");
}
END_TEST

START_TEST(what_the_submitter_has_travels_once)
{
    PB(DagSpec) *dag = read_dag("defaults: {walltime: 1h, env: {A: 1, B: 1}}\n"
                                "allocations:\n"
                                "- {name: a, entrypoint: x, env: {B: 2}}\n"
                                "- {name: b, script: bare.sh}\n");
    const PB(AllocationSpec) *a = dag->allocations[0], *b = dag->allocations[1];
    ck_assert_str_eq((char *)dag->defaults->inherited_env.data, "HOME=/home");
    ck_assert_uint_eq(dag->defaults->inherited_env.len, sizeof("HOME=/home"));
    ck_assert_str_eq(dag->defaults->working_dir, "/work");
    ck_assert_uint_eq(dag->defaults->lifecycle->walltime_seconds, 3600);
    ck_assert(a->inherited_env.len == 0 && !*a->working_dir && a->raw_script.len == 0);
    assert_contains(as_json(a), "\"env\":{\"B\":\"2\",\"A\":\"1\"}");
    ck_assert_str_eq((char *)b->inherited_env.data, "SLURM_EXPORT_ENV=NONE");
    ck_assert_str_eq(b->working_dir, "/work/sub");
}
END_TEST

static const char with_scripts[] = "allocations:\n"
                                   "- name: a\n"
                                   "  script: job.sh\n"
                                   "  command: [--fast]\n"
                                   "  nodes: 2\n"
                                   "  tags: {a: 1}\n"
                                   "- name: b\n"
                                   "  depends_on: {a: failure}\n"
                                   "  script: |\n"
                                   "    #LATTICE --nodes=5\n"
                                   "    true\n";

START_TEST(a_steps_keys_outrank_its_scripts_header)
{
    PB(DagSpec) *dag = read_dag(with_scripts);
    const PB(AllocationSpec) *a = dag->allocations[0], *b = dag->allocations[1];
    ck_assert_str_eq(a->name, "a");
    ck_assert(a->slurm && a->resources->nodes == 2 && a->lifecycle->walltime_seconds == 300);
    ck_assert(a->n_command == 1 && a->raw_script.len > 0);
    ck_assert_int_eq(a->depends_on[0]->condition, PB_ENUM(CONDITION, MUTEX));
    assert_contains(as_json(a), "\"tags\":{\"a\":\"1\",\"b\":\"2\"}");
    ck_assert(!b->slurm && b->resources->nodes == 5);
    ck_assert_int_eq(b->depends_on[0]->condition, PB_ENUM(CONDITION, FAILURE));
}
END_TEST

START_TEST(software_data_and_services_are_flat_or_nested)
{
    PB(DagSpec) *dag = read_dag(
        "allocations:\n"
        "- {name: a, entrypoint: x, uenv: gnu, data_mounts: ['/a,b:/a', 's3://b:/b:hot'],\n"
        "   reactive: true, scale_metric: m, scale_target: 100ms, expose: [80, b=81],\n"
        "   checkpoint: [shmem, manual], liveness: 'tcp:80', telemetry: debug, scratch: 1G,\n"
        "   constraint: prefer_same_numa}\n"
        "- name: b\n"
        "  entrypoint: x\n"
        "  environment: {uenv: gnu}\n"
        "  constraints: {prefer_same_numa: true}\n"
        "  data:\n"
        "    mounts: ['/a,b:/a', {source: 's3://b', target: /b, tier_hint: hot}]\n"
        "    scratch_per_node: 1GB\n"
        "  lifecycle: {type: reactive, metric: m, target: 100ms}\n"
        "  connectivity: {expose: [80, {name: b, port: 81}]}\n"
        "  checkpoint: {strategy: manual, protocol: shmem}\n"
        "  liveness_probe: {probe_type: tcp, port: 80}\n"
        "  telemetry: {mode: debug}\n");
    assert_contains(as_json(dag->allocations[0]), "\"source\":\"/a,b\"");
    dag->allocations[1]->name = dag->allocations[1]->id = "a";
    OWNED(lattice__buffer_clear) struct lattice__buffer flat = { 0 };
    OWNED(lattice__buffer_clear) struct lattice__buffer nested = { 0 };
    lattice__json_write_set(dag->allocations[0], &flat);
    lattice__json_write_set(dag->allocations[1], &nested);
    ck_assert_str_eq(flat.data, nested.data);
}
END_TEST

START_TEST(an_option_without_effect_warns_with_its_line)
{
    read_dag("allocations:\n- name: a\n  entrypoint: x\n  hint: any\n");
    assert_contains(warnings.data, "flow.yaml:4: --hint has no effect");
}
END_TEST

#define STEP "allocations:\n- name: train\n  entrypoint: x\n"

static const struct {
    const char *text, *message, *hint;
} faults[] = {
    { "", "no steps", "allocations" },
    { "- a\n", "flow.yaml:1", "" },
    { "alocations: []\n", "flow.yaml:1", "\"allocations\"" },
    { "allocations: [a]\n", "flow.yaml:1", "" },
    { "allocations:\n-\n", "no name", "" },
    { STEP "  waltime: 1h\n", "flow.yaml:4: a step has no key \"waltime\"", "\"walltime\"" },
    { STEP "  gpus_per_nod: 1\n", "flow.yaml:4", "\"gpus_per_node\"" },
    { STEP "  wait: true\n", "no key \"wait\"", "" },
    { STEP "  nodes: many\n", "flow.yaml:4: --nodes: \"many\"", "" },
    { STEP "  nodes: {min: 1}\n", "flow.yaml:4", "" },
    { STEP "  hold: maybe\n", "flow.yaml:4", "" },
    { STEP "  resources:\n    constraints:\n      gpu_tpye: a\n", "flow.yaml:6", "\"gpu_type\"" },
    { STEP "  resources:\n    topology: tight\n", "flow.yaml:5", "constraints.topology" },
    { STEP "  lifecycle:\n    walltime: soon\n", "flow.yaml:5: walltime", "" },
    { STEP "  concurrency: 2\n", "flow.yaml:4", "array" },
    { STEP "  type: bounded\n", "flow.yaml:4", "task_group" },
    { STEP "  template: {entrypoint: y}\n", "both in the template", "" },
    { STEP "  script: job.sh\n", "more than one thing to run", "" },
    { STEP "- name: b\n", "flow.yaml:4: the step \"b\" has nothing to run", "" },
    { STEP "- {name: b, script: no.sh}\n", "flow.yaml:4: script: there is no no.sh", "" },
    { STEP "- {name: b, script: bad.sh}\n", "flow.yaml:4: script: bad.sh:2: --nodes", "" },
    { STEP "- {id: train, entrypoint: y}\n", "already names the step on line 2", "" },
    { STEP "  depends_on:\n  - trian: any\n", "flow.yaml:5: there is no step", "\"train\"" },
    { STEP "  depends_on:\n  - train: sucess\n", "flow.yaml:5", "\"success\"" },
    { STEP "  depends_on:\n  - {ref: train, conditon: any}\n", "flow.yaml:5", "\"condition\"" },
    { STEP "  depends_on:\n  - [train]\n", "flow.yaml:5", "" },
    { STEP "defaults: {entrypoint: y}\n", "flow.yaml:4: defaults", "each step" },
};

START_TEST(a_fault_names_its_line_and_the_nearest_spelling)
{
    ck_assert_int_ne(try_read(faults[_i].text, &(PB(DagSpec) *){ NULL }), LATTICE_OK);
    assert_contains(last_error.message, faults[_i].message);
    assert_contains(last_error.hint, faults[_i].hint);
}
END_TEST

START_TEST(any_allocation_may_fail)
{
    const struct lattice__value *root;
    assert_ok(lattice__document_read(&arena, with_scripts, strlen(with_scripts), "flow.yaml", &root,
                                     &last_error));
    for (size_t successes = 0, has_failed = 1; has_failed; successes++) {
        OWNED(lattice__arena_clear) struct lattice__arena scratch = { 0 };
        fail_allocation_after(successes);
        lattice_status status = read_tree(&scratch, root, &(PB(DagSpec) *){ NULL });
        has_failed = allocation_failed();
        ck_assert_int_eq(status != LATTICE_OK, has_failed);
    }
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, the_flat_form_and_the_nested_one_say_the_same);
    tcase_add_test(tests, what_the_submitter_has_travels_once);
    tcase_add_test(tests, a_steps_keys_outrank_its_scripts_header);
    tcase_add_test(tests, software_data_and_services_are_flat_or_nested);
    tcase_add_test(tests, an_option_without_effect_warns_with_its_line);
    tcase_add_loop_test(tests, a_fault_names_its_line_and_the_nearest_spelling, 0,
                        ARRAY_LENGTH(faults));
    tcase_add_test(tests, any_allocation_may_fail);
}
