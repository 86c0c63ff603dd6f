/* What a job asks for beside its nodes: from options and from JSON, through admission. */
#include "cases.h"

#include "base/error.h"
#include "core/control/admit_workload.h"
#include "core/message/job.h"
#include "core/message/json.h"

struct row {
    const char *given; /* JSON, or the options of a #LATTICE line. */
    const char *part;  /* Of the admitted spec's JSON and its warnings, with ' for ". */
    const char *words[4];
};

static struct lattice__arena arena;

static void clear_arena(void)
{
    lattice__arena_clear(&arena);
}

static char *with_quotes(const char *text)
{
    char *copy = lattice__arena_strdup(&arena, text);
    for (char *at = copy; (at = strchr(at, '\''));)
        *at = '"';
    return copy;
}

DEFINE_OWNED(lattice_submission, lattice_submission_free)

static lattice_status read_row(const struct row *row, PB(AllocationSpec) **spec)
{
    if (*row->given == '{')
        return lattice__json_read_text(&arena, PB_TYPE(allocation_spec), with_quotes(row->given),
                                       spec, &last_error);
    struct submit_case typed = {
        lattice__arena_format(&arena, "%s%s", *row->given == '#' ? "" : "#LATTICE ", row->given),
    };
    memcpy(typed.words, row->words, sizeof(row->words));
    OWNED(lattice_submission_free) lattice_submission *submission = NULL;
    TRY(submit(&typed, LATTICE_DIALECT_LATTICE, &submission));
    TRY(lattice__spec_to_message(&arena, lattice_submission_get_spec(submission), spec,
                                 &last_error));
    *spec = lattice__message_copy(&arena, *spec);
    return LATTICE_OK;
}

static PB(AllocationSpec) *spec_of(const char *json)
{
    PB(AllocationSpec) *spec = NULL;
    assert_ok(read_row(&(struct row){ json }, &spec));
    return spec;
}

static lattice_status admit(PB(AllocationSpec) *spec, struct lattice__buffer *seen)
{
    PB(Identity) owner = PB_INIT(IDENTITY);
    owner.user = "ada";
    struct lattice__admission admission = { .arena = &arena, .owner = &owner };
    lattice__message_fill(
        spec, spec_of("{'name':'my job','tenant':'lab','lifecycle':{},'constraints':{}}"));
    TRY(lattice__admit_workload(&admission, spec, &last_error));
    lattice__settle_scale_bounds(&admission, spec);
    lattice__json_write_set(spec, seen);
    for (size_t i = 0; i < admission.warning_count; i++)
        lattice__buffer_format(seen, " %s", admission.warnings[i]);
    return LATTICE_OK;
}

static const struct row accepted[] = {
    { "--uenv=prgenv-gnu/24.11:v1 --view=default --tools-uenv=profiling/2024.1",
      "{'uenv':'prgenv-gnu/24.11:v1','view':'default','tools_uenv':'profiling/2024.1'}" },
    { "--uenv=./my.squashfs", "'uenv':'/work/my.squashfs'" },
    { "#SBATCH --container-image='docker://registry.example.com#a/b:1' "
      "--container-mounts=/a,./b:/b//,/c:/etc/c:ro+rprivate,/d:ro",
      "{'image':'registry.example.com/a/b:1',"
      "'mounts':['/a:/a','/work/b:/b','/c:/etc/c:ro','/d:/d:ro']}" },
    { "--image=docker:ubuntu:22.04", "{'image':'ubuntu:22.04'}" },
    { "#SBATCH --image=a --uenv=b", "'environment':{'uenv':'b'}" },
    { "--image=docker:24", "{'image':'docker:24'}" },
    { "--uenv=a --view=v", "'environment':{'image':'b'}", { "--image=b" } },
    { "--image=b --container-mounts=/a", "'environment':{'uenv':'a'}", { "--uenv=a" } },

    { "--data-mount=s3://bucket/a:b,c/:/data/./in/",
      "{'source':'s3://bucket/a:b,c/','target':'/data/in','access':'read_only'," },
    { "--data-mount=sets:/data:hot:ro",
      "{'source':'/work/sets','target':'/data','access':'read_only','tier_hint':'hot'}" },
    { "--data-mount=/a:/x --data-mount=/b:/y",
      "[{'source':'/c','target':'/x','access':'read_write','tier_hint':''},{'source':'/b',",
      { "--data-mount=/c:/x:rw" } },
    { "#SBATCH --scratch=100 --no-data-defaults",
      "'data':{'defaults':false,'scratch_per_node_bytes':104857600}" },
    { "{'project':'p','data':{'mounts':[{'source':'nfs://home/{user}','target':'/home/{user}',"
      "'access':'read-write'}],'output':'s3://{tenant}/{project}/{allocation_id}/',"
      "'scratch_per_node':'500GB'}}",
      "{'source':'/home/ada','target':'/home/ada','access':'read_write','tier_hint':''}],"
      "'output':'s3://lab/p/{allocation_id}/','scratch_per_node_bytes':536870912000}" },
    { "{'data':{'mounts':'s3://bucket:/data'}}", "'source':'s3://bucket','target':'/data'" },
    { "--array=1-2 --data-output=s3://bucket/out", "tasks all write to s3://bucket/out" },

    { "--service", "'type':'unbounded'" },
    { "--expose=8080/HTTP,m=9090 --network-domain=web",
      "{'network_domain':'web','expose':[{'name':'job.sh','port':8080,'protocol':'http'},"
      "{'name':'m','port':9090,'protocol':'tcp'}]}" },
    { "{'connectivity':{'expose':[80,'a=81',{'port':82}]}}", "{'name':'my-job','port':80," },
    { "--liveness=http:80",
      "{'probe_type':'http','port':80,'path':'/','period_secs':30,'initial_delay_secs':10,"
      "'failure_threshold':3,'timeout_secs':5}" },
    { "--liveness=tcp:80 --liveness-delay=0 --liveness-period=2m --liveness-timeout=1 "
      "--liveness-threshold=9",
      "'period_secs':120,'initial_delay_secs':0,'failure_threshold':9,'timeout_secs':1}" },
    { "--reactive --max-nodes=8 --scale-metric=gpu_utilization --scale-target=80%",
      "{'min_nodes':1,'max_nodes':8,'metric':'gpu_utilization','target':0.8,"
      "'evaluation_interval_ms':60000,'scale_up_window_ms':120000,'scale_down_window_ms':300000,"
      "'cooldown_period_ms':180000,'scale_down_threshold':0.5}" },
    { "--reactive -N2-4 --scale-metric=m --scale-target=5 --scale-interval=250ms "
      "--scale-up-window=0 --scale-down-window=1s --scale-cooldown=0 --scale-down-threshold=.25",
      "'evaluation_interval_ms':250,'scale_up_window_ms':0,'scale_down_window_ms':1000,"
      "'cooldown_period_ms':0,'scale_down_threshold':0.25}" },
    { "--reactive -N2 --scale-metric=m --scale-target=5", "cannot grow" },
    { "{'lifecycle':{'type':'reactive','scale_policy':{'min':4,'max':16,"
      "'metric':'request_latency_p99','target':'100ms'}}}",
      "{'min_nodes':4,'max_nodes':16,'metric':'request_latency_p99','target':0.1," },
    { "{'lifecycle':{'type':'reactive','min_nodes':2,'max_nodes':20,'metric':'m{job=x}',"
      "'target':'0.80','evaluation_interval':'5s'}}",
      "{'min_nodes':2,'max_nodes':20,'metric':'m','target':0.8,'evaluation_interval_ms':5000," },

    { "--checkpoint=signal", "{'strategy':'auto','protocol':'signal','signal':10}" },
    { "--checkpoint=manual", "{'strategy':'manual','protocol':'signal','signal':10}" },
    { "--checkpoint=shmem,manual", "{'strategy':'manual','protocol':'shmem'}" },
    { "--checkpoint=dmtcp", "{'strategy':'manual','protocol':'dmtcp'}", { "--checkpoint=manual" } },
    { "--checkpoint-port=9999", "{'strategy':'auto','protocol':'grpc','port':9999}" },
    { "--checkpoint=auto --checkpoint-signal=USR2 --checkpoint-dir=c --checkpoint-timeout=1m "
      "--checkpoint-size=1G --resume-from=/old/3/",
      "'signal':12,'directory':'/work/c','timeout_ms':60000,'size_bytes':1073741824,"
      "'resume_from':'/old/3'}" },
    { "--checkpoint=grpc --checkpoint-port=1", "{'strategy':'none'}", { "--checkpoint=none" } },
    { "#SBATCH --checkpoint=30 --checkpoint-dir=/c", "have no effect without --checkpoint" },
    { "{'checkpoint':{'strategy':'auto'},'telemetry':{'mode':'debug'}}",
      "'protocol':'signal','signal':10},'telemetry':{'mode':'debug'}" },

    { "-C ib,require_unified_memory,allow_cxl_memory,prefer_same_numa,memory_policy=bind",
      "{'features':['ib'],'require_unified_memory':true,'allow_cxl_memory':true,"
      "'prefer_same_numa':true,'memory_policy':'bind'}" },
    { "-C prefer_local_memory --telemetry=audit", "'memory_policy':'local'" },
    { "#SBATCH --mem-bind=verbose,local,prefer", "'memory_policy':'preferred'" },
    { "{'resources':{'cpus':24,'memory_gb':128},'constraints':{'memory_policy':'interleave'}}",
      "{'cpus':24,'memory_bytes':137438953472,'memory_policy':'interleave'}" },
};

START_TEST(an_admitted_spec_is_complete_and_is_admitted_again_as_it_is)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer seen = { 0 };
    PB(AllocationSpec) *spec = NULL;
    assert_ok(read_row(&accepted[_i], &spec));
    assert_ok(admit(spec, &seen));
    assert_contains(seen.data, with_quotes(accepted[_i].part));

    PB(AllocationSpec) *again = lattice__message_copy(&arena, spec);
    assert_ok(admit(again, &seen));
    ck_assert(lattice__message_equal(spec, again));
}
END_TEST

#define SCALES "--reactive --max-nodes=2 --scale-metric=cpu_utilization "

static const struct row refused[] = {
    { "--uenv=a --image=b", "both a uenv and" },
    { "--uenv=a/../b", "the uenv cannot be" },
    { "--uenv=/a/../b", "has '..' in it" },
    { "--view=v", "is of no uenv" },
    { "--uenv=a --view=a/b", "the view cannot be" },
    { "--image=-rm", "the image cannot be" },
    { "--image=/images/a.sqsh", "is a file" },
    { "--container-mounts=/a", "no image" },
    { "--image=a --container-mounts=/a,,/b", "is not a list of mounts" },
    { "--image=a --container-mounts=/a:/b:suid", "is not a container" },
    { "--image=a --container-mounts=/a:/proc/sys", "belongs to the system" },
    { "--image=a --container-mounts=/a:/x --data-mount=/b:/x/", "two mounts have the target" },

    { "--data-mount=s3://bucket/set", "is not a mount" },
    { "--data-mount=/a:data", "is not a mount" },
    { "--data-mount=/a:/b:ro:rw", "is not a mount" },
    { "--data-mount=/a:/", "belongs to the system" },
    { "--data-mount=/a:/.//etc/./x", "belongs to the system" },
    { "--data-mount=/a:/usr/lib", "belongs to the system" },
    { "--data-mount=/a:/data/../etc", "has '..' in it" },
    { "--project=.. --data-mount=/a:/data/{project}", "has '..' in it" },
    { "--data-mount=/a:/x --data-mount=/b:/x", "two mounts have the target" },
    { "--uenv=a --data-mount=/a:/user-environment/x", "uenv is there" },
    { "--data-mount=s3://a/../b:/x", "has '..' in it" },
    { "--data-mount=s3://a?b/c:/x", "is not a place in S3" },
    { "--data-mount=ftp://a/b:/x", "source cannot be" },
    { "--data-mount=s3://a:/x:rw", "would be lost" },
    { "{'data':{'mounts':[{'source':'/a\\n','target':'/b'}]}}", "control character" },
    { "{'data':{'mounts':[{'source':'/a'}]}}", "is not an absolute path" },
    { "--data-output=/out", "is not a place in S3" },
    { "--scratch=9000T", "scratch space in bytes cannot be" },

    { "--expose=65536", "is not a port" },
    { "--expose=80/udp", "protocol of port 80" },
    { "--expose=a/b=80", "cannot name a service" },
    { "--expose=a=80,b=80", "exposed twice" },
    { "{'connectivity':{'expose':[{'name':'a'}]}}", "port cannot be 0" },
    { "--network-domain=../a", "cannot name a network domain" },
    { "--liveness=tcp:80/path", "is not a liveness probe" },
    { "--liveness-period=5", "has no type" },
    { "--liveness=tcp:1 --liveness-period=0", "no time at all" },
    { "{'liveness_probe':'http:80/a\\r\\nHost: b'}", "path cannot be" },
    { "--min-nodes=3 --max-nodes=2", "at least 3 nodes, and at most 2" },
    { "--scale-metric=m", "is not reactive" },
    { "--reactive --scale-metric=m --scale-target=1", "needs a max_nodes" },
    { SCALES, "needs a metric, and a target" },
    { SCALES "--scale-target=80", "never reaches the target" },
    { SCALES "--scale-target=nan", "is not a number above 0" },
    { SCALES "--scale-target=.5 --scale-down-threshold=2", "threshold is not from 0 to 1" },
    { SCALES "--scale-target=.5 --scale-interval=1ms", "out of range" },
    { SCALES "--scale-target=.5 -n4", "cannot count its tasks" },
    { SCALES "--scale-target=.5 -a1-2", "cannot be an array" },
    { "{'resources':{'nodes':3},'lifecycle':{'type':'reactive','min_nodes':2}}", "differs" },
    { "{'lifecycle':{'min_nodes':1,'scale_policy':{'min_nodes':2}}}", "say the same thing" },
    { "{'lifecycle':{'cooldown_period':180}}", "has no unit" },
    { "{'session':'held','lifecycle':{'type':'unbounded'}}", "cannot be a service" },

    { "--checkpoint=signal,grpc", "is not a way to checkpoint" },
    { "--checkpoint=none,signal", "strategy is none" },
    { "--checkpoint=grpc", "need the port" },
    { "--checkpoint=shmem --checkpoint-port=1", "no use for a port" },
    { "--checkpoint=shmem --checkpoint-signal=USR2", "no use for a signal" },
    { "--checkpoint-signal=KILL", "no program can catch" },
    { "--checkpoint-port=70000", "port cannot be" },
    { "--resume-from=/a", "does not say how" },
    { "--memory-policy=near", "is not a valid value" },
    { "-C 'a|prefer_same_numa'", "cannot be met as written" },
    { "{'resources':{'memory_gb':-1}}", "expected a number of gigabytes" },
};

START_TEST(what_is_wrong_or_contradicts_itself_is_refused_with_a_hint)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer seen = { 0 };
    PB(AllocationSpec) *spec = NULL;
    lattice_status status = read_row(&refused[_i], &spec);
    ck_assert_int_eq(status == LATTICE_OK ? admit(spec, &seen) : status, LATTICE_ERR_INVALID);
    assert_contains(last_error.message, with_quotes(refused[_i].part));
    ck_assert_str_ne(last_error.hint, "");
}
END_TEST

START_TEST(a_list_is_bounded)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer ports = { 0 };
    for (int port = 1; port <= LATTICE__MOST_ITEMS + 1; port++)
        lattice__buffer_format(&ports, "%s%d", port > 1 ? "," : "", port);
    const char *json =
        lattice__arena_format(&arena, "{'connectivity':{'expose':[%s]}}", ports.data);
    const char *line = lattice__arena_format(&arena, "--expose=%s", ports.data);
    ck_assert_int_eq(admit(spec_of(json), &ports), LATTICE_ERR_LIMIT);
    ck_assert_int_eq(read_row(&(struct row){ line }, &(PB(AllocationSpec) *){ 0 }),
                     LATTICE_ERR_LIMIT);
}
END_TEST

/* A spec, its defaults, and what they make. */
static const char *const filled[][3] = {
    { "{'environment':{'image':'i'}}", "{'environment':{'uenv':'u','view':'v'}}",
      "{'environment':{'image':'i'}}" },
    { "{'environment':{'uenv':'w'}}", "{'environment':{'uenv':'u','view':'v','tools_uenv':'t'}}",
      "{'environment':{'uenv':'w','tools_uenv':'t'}}" },
    { "{'environment':{'view':'w'}}", "{'environment':{'uenv':'u','view':'v'}}",
      "{'environment':{'uenv':'u','view':'w'}}" },
    { "{'checkpoint':'none'}", "{'checkpoint':{'protocol':'grpc','port':1}}",
      "{'checkpoint':'none'}" },
    { "{'checkpoint':'shmem'}", "{'checkpoint':{'protocol':'grpc','port':1,'directory':'/c'}}",
      "{'checkpoint':{'protocol':'shmem','directory':'/c'}}" },
    { "{'liveness_probe':'tcp:1'}", "{'liveness_probe':'http:2/a'}", "{'liveness_probe':'tcp:1'}" },
    { "{'lifecycle':{'type':'bounded'}}", "{'lifecycle':{'type':'reactive','max_nodes':2}}",
      "{'lifecycle':{'type':'bounded'}}" },
    { "{'lifecycle':{'min_nodes':1}}", "{'resources':{'nodes':2,'exclusive':true}}",
      "{'lifecycle':{'min_nodes':1},'resources':{'exclusive':true}}" },
};

START_TEST(defaults_give_way_to_what_rules_them_out)
{
    PB(AllocationSpec) *spec = spec_of(filled[_i][0]);
    lattice__spec_fill(spec, spec_of(filled[_i][1]));
    ck_assert(lattice__message_equal(spec, spec_of(filled[_i][2])));
}
END_TEST

/* What a step asks for in a job with the uenv u and its view v, and what it gets. */
static const char *const steps[][2] = {
    { "{'environment':{'uenv':'u'}}", "{}" },
    { "{'environment':{'tools_uenv':'t'}}",
      "{'environment':{'uenv':'u','view':'v','tools_uenv':'t'}}" },
    { "{'environment':{'uenv':'w'}}", "{'environment':{'uenv':'w'}}" },
    { "{'environment':{'uenv':'none'}}", "{'environment':{}}" },
    { "{'environment':{'image':'r#i','mounts':'/{user}'}}",
      "{'environment':{'image':'r/i','mounts':'/ada:/ada'}}" },
    { "{'environment':{'mounts':'/a'}}", NULL },
};

START_TEST(a_step_has_its_jobs_software_unless_it_asks_for_other)
{
    PB(Identity) owner = PB_INIT(IDENTITY);
    owner.user = "ada";
    PB(Submission) submission = PB_INIT(SUBMISSION);
    submission.owner = &owner;
    submission.spec = spec_of("{'environment':{'uenv':'u','view':'v'}}");
    struct lattice__allocation job = { .submission = &submission };
    PB(StepSpec) step = PB_INIT(STEP_SPEC);
    step.environment = spec_of(steps[_i][0])->environment;

    ck_assert_int_eq(lattice__admit_step_software(&arena, &job, &step, &last_error),
                     steps[_i][1] ? LATTICE_OK : LATTICE_ERR_INVALID);
    PB(AllocationSpec) got = PB_INIT(ALLOCATION_SPEC);
    got.environment = step.environment;
    ck_assert(!steps[_i][1] || lattice__message_equal(&got, spec_of(steps[_i][1])));
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, NULL, clear_arena);
    ADD_CASES(tests, an_admitted_spec_is_complete_and_is_admitted_again_as_it_is, accepted);
    ADD_CASES(tests, what_is_wrong_or_contradicts_itself_is_refused_with_a_hint, refused);
    tcase_add_test(tests, a_list_is_bounded);
    ADD_CASES(tests, a_step_has_its_jobs_software_unless_it_asks_for_other, steps);
    ADD_CASES(tests, defaults_give_way_to_what_rules_them_out, filled);
}
