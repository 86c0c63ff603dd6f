#include <stdlib.h>

#include "cli.h"

enum {
    TEST_TIMEOUT_MS = 120000 /* It may wait behind a message that is on its way. */
};

static const struct column columns[] = {
    { "RECEIVER", "name" },
    { "TYPE", "type" },
    { "STATUS", "status" },
    { "FIRING", "firing" },
    { "WAITING", "waiting" },
    { "SENT", "sent" },
    { "REFUSED", "refused" },
    { "DROPPED", "dropped" },
    { "LAST SENT", "sent_time_ms", format_time, WHEN_WIDE },
    { "NEXT TRY", "retry_time_ms", format_time, WHEN_WIDE },
    { "PROBLEM AT", "problem_time_ms", format_time, WHEN_WIDE },
    { "LAST PROBLEM", "problem" },
    { NULL },
};

static int list_receivers(struct cli *cli)
{
    expect_operands(cli, 0, 0);
    json_t *reply = call(cli, "ListAlertReceivers", NULL);
    json_t *receivers = member(reply, "receivers");
    if (json_array_size(receivers) || wants_document(cli))
        print_list(cli, columns, json_incref(receivers));
    else
        say(cli, "There are no receivers. Name a file of them as alerts.file on the servers.");
    json_decref(reply);
    return EXIT_SUCCESS;
}

static int test_receiver(struct cli *cli)
{
    expect_operands(cli, 1, 1);
    const char *name = cli->operands[0];
    cli->timeout_ms = TEST_TIMEOUT_MS;
    json_t *reply = call(cli, "TestAlertReceiver",
                         checked(json_pack("{s:s s:s? s:s?}", "name", name, "severity",
                                           option(cli, "severity"), "to", option(cli, "to"))));
    const char *problem = text_of(reply, "problem");
    if (!print_document(cli, reply)) {
        if (*problem)
            die_saying("Check its address and secrets in the leader's alerts.file.",
                       "the test of %s failed: %s", name, problem);
        say(cli, "%s took the test.", name);
    }
    int code = *problem ? EXIT_FAILURE : EXIT_SUCCESS;
    json_decref(reply);
    return code;
}

static const struct cli_option test_options[] = {
    { "severity", 0, "LEVEL", "info, the default; warning; or critical" },
    { "to", 0, "ADDRESS", "for job-mail; your own by default" },
    { NULL },
};

const struct command alert_commands[] = {
    { "alerts list", "", "Show where alerts and mail go, and whether they arrive", list_receivers,
      NULL, "  lattice alerts list\n  lattice alerts list -o wide\n" },
    { "alerts test", "RECEIVER", "Send one alert now, and say what came of it", test_receiver,
      test_options,
      "  lattice alerts test oncall --severity critical\n"
      "  lattice alerts test job-mail --to me@example.org\n" },
    { NULL },
};
