#include "fixture.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "core/state/model.h"

lattice_command command_from(const char *format, ...)
{
    char json[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(json, sizeof(json), format, arguments);
    va_end(arguments);
    for (char *quote = json; (quote = strchr(quote, '\''));)
        *quote = '"';
    lattice_command command;
    assert_ok(lattice_command_from_json(json, &command, &last_error));
    return command;
}

lattice_status apply(lattice_state *state, lattice_command command)
{
    lattice_verdict verdict;
    assert_ok(lattice_state_apply(state, &command, &verdict, &last_error));
    lattice_free(command.data);
    last_error = verdict.refusal;
    return verdict.refusal.status;
}

lattice_state *state_with_nodes(int count)
{
    lattice_state *state;
    assert_ok(lattice_state_new(NULL, &state, &last_error));
    for (int i = 1; i <= count; i++)
        assert_ok(APPLY(state, "{'register_node': {'name': 'n%d'}}", i));
    return state;
}

lattice_command snapshot_of(const lattice_state *state)
{
    lattice_command snapshot;
    assert_ok(lattice_state_save(state, &snapshot.data, &snapshot.size, &last_error));
    return snapshot;
}

void assert_same_snapshot(const lattice_state *state, lattice_command snapshot)
{
    lattice_command own = snapshot_of(state);
    if (own.size != snapshot.size || memcmp(own.data, snapshot.data, own.size) != 0)
        ck_abort_msg("the states differ");
    lattice_free(own.data);
}

static int pick(uint64_t *seed, int count)
{
    return (int)random_below(seed, (uint64_t)count);
}

static lattice_command random_node_command(uint64_t *seed)
{
    static const char *const states[] = { "Ready", "Ready", "Degraded", "Down" };
    int node = 1 + pick(seed, 6), other = 1 + pick(seed, 6), choice = pick(seed, 4);
    const char *kind = choice ? "drain" : "disable";
    switch (pick(seed, 10)) {
    case 0:
    case 1:
        return command_from(
            "{'register_node': {'name': 'n%d', 'incarnation': '%d', 'attributes': {'cpus': 8}}}",
            node, choice == 0);
    case 2:
        return command_from("{'set_liveness': {'node': 'n%d', 'state': '%s'}}", node,
                            states[choice]);
    case 3:
        return command_from(
            "{'add_hold': {'nodes': ['n%d', 'n%d'], 'hold': {'owner': 'operator', 'kind': '%s'}}}",
            node, other, kind);
    case 4:
        return command_from("{'override_nodes': {'nodes': ['n%d', 'n%d'], 'set': {'group': 'g%d', "
                            "'features': 'f%d'}}}",
                            node, other, choice, other);
    case 5:
        return command_from("{'remove_nodes': {'nodes': ['n%d', 'n%d']}}", node, choice ? 7 : node);
    default:
        return command_from(
            "{'lift_hold': {'nodes': ['n%d', 'n%d'], 'hold': {'owner': '%s', 'kind': '%s'}}}", node,
            other, choice == 1 ? "agent" : "operator", kind);
    }
}

static lattice_command random_finish(uint64_t *seed, const lattice_state *state)
{
    static const char *const outcomes[] = { "exited",    "exited",        "exited",     "stopped",
                                            "timed_out", "launch_failed", "node_fault", "lost" };
    char name[16];
    snprintf(name, sizeof(name), "n%d", 1 + pick(seed, 6));
    const struct lattice__node *node = lattice__state_node(state, name);
    bool is_everywhere = pick(seed, 5) == 0;
    const char *kind = outcomes[pick(seed, ARRAY_LENGTH(outcomes))];
    return command_from("{'finish': {'id': %" PRIu64
                        ", 'attempt': %u, 'node': '%s', 'outcome': {'kind': '%s', 'exit_code': %d, "
                        "'message': 'why'}}}",
                        node ? node->owner : 1, node ? node->owner_attempt : 1,
                        is_everywhere ? "" : name, kind, pick(seed, 2));
}

lattice_command random_command(uint64_t *seed, const lattice_state *state)
{
    uint64_t last = state->records->last_id, id = last - random_below(seed, LESSER(last, 4) + 1);
    const struct lattice__allocation *job = lattice__state_allocation(state, id);
    int a = pick(seed, 6), b = pick(seed, 6), c = pick(seed, 3);
    switch (pick(seed, 16)) {
    case 0:
    case 1:
        return command_from(
            "{'time_ms': %d, 'origin': {'request_id': '%" PRIu64
            "'}, 'submit': {'owner': {'user': 'u'}, 'spec': {'account': 't%d', 'hold': %s,"
            " 'raw_script': 'AAA%d', 'inherited_env': 'AAA%d', 'resources': {'nodes': 1, "
            "'max_nodes': 2}, 'lifecycle': {'requeue': '%s'}}}}",
            a, last - (b == 0), c, a ? "false" : "true", a, b, b % 2 ? "always" : "");
    case 2:
    case 3:
    case 4:
    case 5:
        return command_from(
            c ? "{'start': {'id': %" PRIu64 ", 'attempt': %u, 'nodes': ['n%d', 'n%d']}}"
              : "{'start': {'id': %" PRIu64 ", 'attempt': %u, 'nodes': 'n%d'}, 'time_ms': %d}",
            id, job ? job->attempt + 1 : 1, 1 + a, 1 + b);
    case 6:
        return command_from("{'%s': {'id': %" PRIu64 "}}", c ? "release" : "cancel", id);
    case 7:
        if (a == 0)
            return command_from("{'delete_tenant': {'name': 't%d'}}", c);
        if (a == 1)
            return command_from(
                "{'set_limits': {'live_allocations': %d, 'finished_allocations': %d}}", 10 * b,
                1 + c);
        return command_from("{'%s_tenant': {'name': 't%d', 'max_nodes': %d}}",
                            a % 2 ? "create" : "update", c, b % 4);
    case 8:
    case 9:
    case 10:
        return random_finish(seed, state);
    default:
        return random_node_command(seed);
    }
}

void assert_consistent(const lattice_state *state)
{
    const struct lattice__records *records = state->records;
    LIST_FOR_EACH (tenant, &records->tenants, struct lattice__tenant, link) {
        uint64_t nodes = 0, live = 0;
        LIST_FOR_EACH (job, &records->allocations, struct lattice__allocation, link) {
            if (lattice__allocation_has_ended(job) ||
                strcmp(job->submission->spec->tenant, tenant->name) != 0)
                continue;
            live++;
            nodes += job->state == PB_ENUM(ALLOCATION_STATE, RUNNING) ? job->node_count : 0;
        }
        if (tenant->nodes_in_use != nodes || tenant->live_allocations != live)
            ck_abort_msg("the counts of tenant %s are wrong", tenant->name);
    }
    /* A node has one owner, so two jobs cannot both pass this for it. */
    LIST_FOR_EACH (job, &records->allocations, struct lattice__allocation, link) {
        bool is_undisturbed = job->state == PB_ENUM(ALLOCATION_STATE, RUNNING) && !job->cause;
        for (size_t i = 0; is_undisturbed && i < job->node_count; i++) {
            if (lattice_state_get_node_owner(state, job->nodes[i]) != job->id)
                ck_abort_msg("job %" PRIu64 " runs on %s but does not own it", job->id,
                             job->nodes[i]);
        }
    }
}
