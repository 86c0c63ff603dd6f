#include <stdio.h>

#include "base/buffer.h"
#include "core/kernel_log/search.h"
#include "fixture.h"

#define XID "NVRM: Xid (PCI:0000:3b:00): "
#define FELL "NVRM: GPU 0000:3b:00.0: GPU has fallen off the bus.\n"
#define NAMED "NVRM: The NVIDIA GPU 0000:3B:00.0\n"
#define GONE "NVRM: fallen off the bus and is not responding to commands.\n"
#define UUID "GPU-0a1b2c3d-1111-2222-3333-444444444444"
#define MAPPED "NVRM: GPU at PCI:0000:3b:00: " UUID "\n"
#define REGISTERS " XC0 i0 Link 03 (0x00000007 0x00000004 0x00000000 0x00000000)\n"
#define LOCKUP "watchdog: BUG: soft lockup - CPU#3 stuck for 22s! [python:77]\n"
#define AMD "amdgpu 0000:c3:00.0: amdgpu: "

#define assert_scan(text, summary) ck_assert_str_eq(scan(text), summary)
#define assert_event(index, text) ck_assert_str_eq(seen.findings[index].event, text)

static const char *action_of(const char *text)
{
    scan(text);
    ck_assert_msg(seen.count == 1, "%s gave \"%s\"", text, seen.summary);
    return lattice_health_action_name(seen.findings[0].action);
}
#define assert_action(text, action) ck_assert_str_eq(action_of(text), action)

START_TEST(one_fall_from_the_bus_is_one_fatal_finding)
{
    assert_scan(XID "79, GPU has fallen off the bus.\n" FELL FELL NAMED GONE,
                "xid 79 0000:3b:00 RESTART_BM");
    assert_scan("boot\n" NAMED "eth0: link up\nNVRM: (PCI ID: 10de:26b5) installed in this system "
                "has\n" GONE GONE,
                "gpu_fallen_off_bus - 0000:3B:00.0 RESTART_BM");
    ck_assert_uint_eq(seen.findings[0].line, 2);
    assert_event(0, "SysLogsGPUFallenOff GPU_FALLEN_OFF_BUS PCI=0000:3b:00 fatal");
    assert_action("NVRM: GPU at 0000:3b:00.0 has fallen off the bus.", "RESTART_BM");
    assert_scan(NAMED "NVRM: installed in this system is not supported by this driver\n", "");
}
END_TEST

START_TEST(an_xid_hides_no_other_fall)
{
    const char *const logs[] = {
        XID "13, Graphics Exception\n" FELL,
        "NVRM: Xid (PCI:0001:3b:00): 79, x\n" FELL,
        "n1: " XID "79, x\nn2: " FELL,
        "[ 10.000000] " XID "79, x\n[ 900.000000] " FELL,
        "[ 900.000000] " XID "79, x\n[ 10.000000] " FELL,
        XID "79, x\nNVRM: loading NVIDIA UNIX x86_64 Kernel Module\n" FELL,
    };
    for (size_t i = 0; i < ARRAY_LENGTH(logs); i++)
        assert_contains(scan(logs[i]), "; gpu_fallen_off_bus");
}
END_TEST

START_TEST(nvlink_errors_and_xid_154_follow_the_drivers_verdict)
{
    assert_action(XID "145, RLW_SRC_TRACK Nonfatal" REGISTERS, "NONE");
    assert_event(0, "SysLogsXIDError 145.RLW_SRC_TRACK PCI=0000:3b:00 NVLINK=3");
    assert_action(XID "145, RLW_SRC_TRACK  Fatal  " REGISTERS, "COMPONENT_RESET");
    assert_action(XID "147, TREX Fatal" REGISTERS, "NONE");
    assert_action(XID "150, MSE Degraded" REGISTERS, "COMPONENT_RESET");
    assert_action(XID "149, NETIR_LINK_EVT Fatal XC0 i0 Link 01 (0x02100011 0x0)",
                  "COMPONENT_RESET");
    assert_action(XID "149, NETIR_LINK_EVT Fatal XC0 i0 Link 01 (0x02600011 0x0)", "NONE");
#define CHANGED XID "154, GPU recovery action changed from 0x1 (GPU Reset Required) to "
    assert_action(CHANGED "0x0 (None)", "NONE");
    assert_action(CHANGED "0x2 (Node Reboot Required)", "RESTART_BM");
    assert_action(CHANGED "0x4 (Drain and Reset)", "COMPONENT_RESET");
    assert_action(CHANGED "0x3 (Drain P2P)", "CONTACT_SUPPORT");
}
END_TEST

START_TEST(a_process_name_changes_no_verdict)
{
    static const char *const names[] = {
        "a, X Fatal XC0", "X Nonfatal XC0", "(None)",     "(OS Reboot)",  "): 79, ",
        "(None)\n",       "X Fatal\n\n\nx", "\nNVRM: ",   "\n\n\n\n\n\n", "\033[",
        "x\033[0",        "\r\xff\"",       "name=name=", "x\\x0a",       "\nNVRM: Xid (000",
    };
    static const char *const cases[][3] = {
        { "145", "RLW_REMAP Nonfatal" REGISTERS, "NONE" },
        { "145", "RLW_REMAP Fatal" REGISTERS, "COMPONENT_RESET" },
        { "154", "GPU recovery action changed from 0x0 (None) to 0x1 (GPU Reset Required)\n",
          "COMPONENT_RESET" },
        { "31", "Ch 00000007\n", "NONE" },
        { "95", "Uncontained\n", "COMPONENT_RESET" },
    };
    for (size_t i = 0; i < ARRAY_LENGTH(names) * ARRAY_LENGTH(cases); i++) {
        const char *const *each = cases[i % ARRAY_LENGTH(cases)];
        char message[256];
        snprintf(message, sizeof(message), XID "%s, pid=7, name=%s, %s", each[0],
                 names[i / ARRAY_LENGTH(cases)], each[1]);
        ck_assert_msg(strcmp(action_of(message), each[2]) == 0, "%s gave %s", message,
                      seen.summary);
        lattice_kernel_log *log = new_scanner((lattice_kernel_log_options){ 0 });
        lattice_kernel_log_add_message(log, message, strlen(message), 0);
        assert_contains(finish_scanner(log), each[2]);
    }
    assert_scan(XID "145, pid=7, name=cut\n" XID "79, x\n",
                "xid 145 0000:3b:00 CONTACT_SUPPORT; xid 79 0000:3b:00 RESTART_BM");
}
END_TEST

START_TEST(a_process_cannot_name_itself_into_a_driver)
{
    static const char *const names[] = { "mlx5_core ",     "amdgpu: ",        "NETDEV WATCHDOG",
                                         "NVRM: GPU ",     "NVRM: Xid (PCI:", "a 0000:00:00.0:",
                                         "mlx5e_napi_poll" };
    for (size_t i = 0; i < ARRAY_LENGTH(names); i++) {
        char message[512];
        snprintf(message, sizeof(message),
                 "%s[77]: segfault at 0 ip 0 sp 0 error 4 in unrecoverable hardware error GPU "
                 "reset(1) failed (mlx5_core): transmit queue 0 timed out\n" XID "79, x",
                 names[i]);
        lattice_kernel_log *log = new_scanner((lattice_kernel_log_options){ 0 });
        lattice_kernel_log_add_message(log, LOCKUP, strlen(LOCKUP), 0);
        lattice_kernel_log_add_message(log, message, strlen(message), 0);
        ck_assert_str_eq(finish_scanner(log), "");
    }
}
END_TEST

START_TEST(a_prefix_like_the_last_has_its_own_host_and_is_no_more_believed)
{
    scan("Feb  6 07:20:05 n1 kernel: " XID "79, x\n"
         "Feb  6 07:20:06 n2 kernel: [ 9.000000] " FELL
         "Feb  6 07:20:06 n2 kernel: x[7]: segfault in " XID "48, x\n"
         "Feb  6 07:20:06 n2 kernels: " XID "48, x\n"
         "Feb  6 07:20:06 n2 logger: " XID "48, x\n");
    ck_assert_str_eq(seen.summary, "xid 79 0000:3b:00 RESTART_BM; "
                                   "gpu_fallen_off_bus - 0000:3b:00.0 RESTART_BM");
    ck_assert_str_eq(seen.findings[1].host, "n2");
    ck_assert_uint_eq(seen.quoted_count, 3);
}
END_TEST

START_TEST(quoted_faults_are_counted_and_can_be_asked_for)
{
    const char *text = "Feb  6 07:20:05 n1 relay[9]: " XID "79, x\n";
    assert_scan(text, "");
    ck_assert_uint_eq(seen.quoted_count, 1);
    lattice_kernel_log *log =
        new_scanner((lattice_kernel_log_options){ .flags = LATTICE_KERNEL_LOG_ANYWHERE });
    lattice_kernel_log_feed(log, text, strlen(text));
    ck_assert_str_eq(finish_scanner(log), "xid 79 0000:3b:00 RESTART_BM");
}
END_TEST

START_TEST(events_name_the_gpu_and_its_part)
{
    scan(MAPPED XID "13, Graphics SM Warp Exception on (GPC 1, TPC 3, SM 0): Out Of Range\n"
                    "NVRM: Xid (PCI:0000:4b:00): 74, NVLink: fatal error detected on link 14(0x0, "
                    "0x10001)\n"
                    "nvidia-nvswitch1: SXid (PCI:0000:06:00.0): 20034, Fatal, Link 48 LTSSM\n"
                    "nvidia-nvswitch1: SXid (PCI:0000:06:00.0): 20034, Data {0x1}\n"
                    "mlx5_core 0000:65:00.0 ens15np0: TX timeout detected\n"
                    "pcieport 0000:00:01.0: AER: Corrected error received: 0000:3b:00.0\n");
    assert_event(0, "SysLogsXIDError 13 PCI=0000:3b:00 GPU_UUID=" UUID " GPC=1 TPC=3 SM=0");
    assert_event(1, "SysLogsXIDError 74 PCI=0000:4b:00 NVLINK=14 "
                    "REG0=00000000000000000000000000000000 "
                    "REG1=00000000000000010000000000000001 fatal");
    assert_event(2, "SysLogsSXIDError 20034 NVSWITCH=1 PCI=0000:06:00.0 NVLINK=48 fatal");
    assert_event(3, "");
    assert_event(4, "SysLogsNICDriverError mlx5_tx_timeout_detected PCI=0000:65:00.0 NIC=ens15np0");
    assert_event(5, "SysLogsPCIeError aer_corrected PCI=0000:3b:00.0");
}
END_TEST

START_TEST(a_reset_clears_its_gpu_or_asks_for_more)
{
    scan(MAPPED "GPU reset executed: " UUID ", success: false\n"
                "GPU reset executed: " UUID ", success: true\n"
                "GPU reset executed: , success: true\n");
    ck_assert_uint_eq(seen.count, 2);
    assert_event(0, "SysLogsXIDError GPU_RESET_FAILURE PCI=0000:3b:00 GPU_UUID=" UUID " fatal");
    assert_event(1, "SysLogsXIDError - PCI=0000:3b:00 GPU_UUID=" UUID " healthy");
}
END_TEST

START_TEST(xid_162_clears_163_and_nothing_else)
{
    scan(XID "162, on\n" XID "163, off\n" XID "162, on\n" XID "163, off\n" XID "48, DBE\n" XID
             "162, on\n");
    assert_event(0, "SysLogsXIDError 162 PCI=0000:3b:00");
    assert_event(2, "SysLogsXIDError 163 PCI=0000:3b:00 healthy");
    assert_event(5, "SysLogsXIDError 162 PCI=0000:3b:00");
}
END_TEST

START_TEST(a_soft_lockup_is_the_nics_only_with_its_frame)
{
    const char *found = "nic_fatal mlx5_napi_soft_lockup - REPLACE_VM";
    assert_scan(LOCKUP "RIP: 0010:mlx5e_poll_ico_cq+0x8b/0x1a0 [mlx5_core]\n"
                       " mlx5e_napi_poll+0x142/0x680 [mlx5_core]\n",
                found);
    assert_scan("[ 5.000001] " LOCKUP "[ 5.000002]  mlx5e_napi_poll+0x142/0x680\n", found);
    assert_scan(LOCKUP " ? mlx5e_napi_poll+0x142/0x680 [mlx5_core]\n", "");
    assert_scan(" mlx5e_napi_poll+0x142/0x680 [mlx5_core]\n", "");
    assert_scan("n1: " LOCKUP "n2:  mlx5e_napi_poll+0x142/0x680\n", "");
    char gap[200] = "", far[512];
    memset(gap, '\n', sizeof(gap) - 1);
    snprintf(far, sizeof(far), LOCKUP "%s mlx5e_napi_poll+0x142/0x680\n", gap);
    assert_scan(far, "");
}
END_TEST

START_TEST(amdgpu_is_fatal_only_when_the_driver_cannot_recover)
{
    assert_action(AMD "ring gfx_0.0.0 timeout, signaled seq=1, emitted seq=3", "NONE");
    assert_action("amdgpu 0000:03:00.0: [drm] *ERROR* ring sdma0 timeout, signaled seq=1", "NONE");
    assert_action(AMD "GPU reset(2) failed", "RESTART_BM");
    assert_action(AMD "{3}socket: 0, die: 1, 2 new uncorrectable hardware errors detected in umc",
                  "RESTART_BM");
    assert_action(AMD "4 correctable hardware errors detected in umc block", "NONE");
    assert_scan(AMD "GPU reset(2) succeeded!\n" AMD "ring gfx uses VM inv eng 0 on hub 0\n" AMD
                    "0 uncorrectable hardware errors detected in umc block\n" AMD
                    "2 uncorrectable hardware errors detected in total in umc block\n",
                "");
}
END_TEST

START_TEST(colours_debris_and_long_lines_hide_nothing)
{
    assert_action("\033[32m[ 1.000000] \033[0m\033[33mNVRM\033[0m\033[1m: Xid (PCI:0000:3b:00): 79",
                  "RESTART_BM");
    assert_action("[\u00a01.000000]\u00a0NVRM:\u00a0Xid\u00a0(PCI:0000:3b:00):\u00a079",
                  "RESTART_BM");
    assert_action("Feb  6 07:20:05 n1 kernel: message repeated 19 times: [ " XID "45, Ch 1]",
                  "NONE");
    ck_assert_uint_eq(seen.findings[0].count, 19);
    ck_assert_str_eq(seen.findings[0].host, "n1");

    enum {
        LONG = 100000
    };
    OWNED(lattice__buffer_clear) struct lattice__buffer text = { 0 };
    memset(lattice__buffer_extend(&text, LONG), '\0', LONG);
    lattice__buffer_append_text(&text, "[ 1.000000] " XID "95, ");
    memset(lattice__buffer_extend(&text, LONG), '\xc3', LONG);
    memset(lattice__buffer_extend(&text, LONG), '\n', LONG);
    lattice__buffer_append_text(&text, FELL);
    for (size_t chunk = 7; chunk < 100 * text.size; chunk *= 100) {
        scan_in_chunks(text.data, text.size, chunk);
        ck_assert_uint_eq(seen.count, 2);
        ck_assert_uint_eq(seen.findings[1].line, LONG + 1);
    }
}
END_TEST

START_TEST(each_keyword_is_found_at_each_place_with_and_without_the_sieve)
{
    struct keyword_sieve sieves[2] = { 0 };
    lattice__kernel_make_sieve(&sieves[1]);
    char text[100];
    const char *word;
    for (size_t i = 0; (word = lattice_kernel_log_keyword(i / 2)); i++) {
        for (size_t at = 0, size = strlen(word); at + size <= sizeof(text); at++) {
            memset(text, word[0] | 0x80, sizeof(text));
            for (size_t j = 0; j < size; j++)
                text[at + j] = word[j];
            struct span whole = { text, text + sizeof(text) }, cut = { text, text + at + size - 1 };
            ck_assert_ptr_eq(lattice__kernel_find_keyword(&sieves[i % 2], whole), text + at);
            ck_assert_ptr_eq(lattice__kernel_find_keyword(&sieves[i % 2], cut), cut.end);
        }
    }
}
END_TEST

START_TEST(the_most_exact_override_holds)
{
    const lattice_kernel_override overrides[] = {
        { "xid.145.RLW_REMAP", LATTICE_ACTION_RUN_FIELDDIAG },
        { "xid.63", LATTICE_ACTION_COMPONENT_RESET },
        { "xid.9", LATTICE_ACTION_RESTART_VM },
        { "xid.95", LATTICE_ACTION_NONE },
        { "xid", .is_ignored = 1 },
        { "nic_fatal.unrecoverable_err", LATTICE_ACTION_RESTART_BM },
    };
    const char *text = XID "63, x\n" XID "95, x\n" XID "94, x\n" XID "145, RLW_REMAP Nonfatal\n" XID
                           "145, RLW_CTRL Fatal\n" XID "79, x\n" FELL
                           "mlx5_core 0000:41:00.0: synd 0x8: unrecoverable hardware error\n";
    lattice_kernel_log *log = new_scanner((lattice_kernel_log_options){
        .overrides = overrides, .override_count = ARRAY_LENGTH(overrides) });
    lattice_kernel_log_feed(log, text, strlen(text));
    ck_assert_str_eq(finish_scanner(log), "xid 63 0000:3b:00 COMPONENT_RESET; "
                                          "xid 95 0000:3b:00 NONE; "
                                          "xid 145 0000:3b:00 RUN_FIELDDIAG; "
                                          "gpu_fallen_off_bus - 0000:3b:00.0 RESTART_BM; "
                                          "nic_fatal unrecoverable 0000:41:00.0 RESTART_BM");
    ck_assert(seen.findings[0].is_fatal && !seen.findings[1].is_fatal);
}
END_TEST

static void ignore_finding(const lattice_kernel_finding *finding, void *userdata)
{
    (void)finding;
    (void)userdata;
}

START_TEST(bad_options_and_lack_of_memory_are_refused)
{
    static const char *const names[][2] = {
        { "xids.63", "mean xid?" },
        { "xid.sixty", "xid.63" },
        { "nic_fatal.module_unplugged", "nic_nonfatal.module_unplugged" },
        { NULL, "aer_corrected" },
    };
    lattice_kernel_override override = { 0 };
    lattice_kernel_log_options options = { sizeof(options), ignore_finding, NULL, &override, 1 };
    lattice_kernel_log *log = NULL;
    assert_fails(lattice_kernel_log_new(NULL, &log, &last_error), LATTICE_ERR_INVALID,
                 "on_finding");
    for (size_t i = 0; i < ARRAY_LENGTH(names); i++) {
        override.name = names[i][0];
        assert_fails(lattice_kernel_log_new(&options, &log, &last_error), LATTICE_ERR_INVALID,
                     "no finding is named");
        assert_contains(last_error.hint, names[i][1]);
    }
    override.name = "xid.63";
    for (size_t successes = 0; !log; successes++) {
        fail_allocation_after(successes);
        lattice_status status = lattice_kernel_log_new(&options, &log, &last_error);
        ck_assert_int_eq(status, allocation_failed() ? LATTICE_ERR_NOMEM : LATTICE_OK);
    }
    lattice_kernel_log_free(log);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, one_fall_from_the_bus_is_one_fatal_finding);
    tcase_add_test(tests, an_xid_hides_no_other_fall);
    tcase_add_test(tests, nvlink_errors_and_xid_154_follow_the_drivers_verdict);
    tcase_add_test(tests, a_process_name_changes_no_verdict);
    tcase_add_test(tests, a_process_cannot_name_itself_into_a_driver);
    tcase_add_test(tests, a_prefix_like_the_last_has_its_own_host_and_is_no_more_believed);
    tcase_add_test(tests, quoted_faults_are_counted_and_can_be_asked_for);
    tcase_add_test(tests, events_name_the_gpu_and_its_part);
    tcase_add_test(tests, a_reset_clears_its_gpu_or_asks_for_more);
    tcase_add_test(tests, xid_162_clears_163_and_nothing_else);
    tcase_add_test(tests, a_soft_lockup_is_the_nics_only_with_its_frame);
    tcase_add_test(tests, amdgpu_is_fatal_only_when_the_driver_cannot_recover);
    tcase_add_test(tests, colours_debris_and_long_lines_hide_nothing);
    tcase_add_test(tests, each_keyword_is_found_at_each_place_with_and_without_the_sieve);
    tcase_add_test(tests, the_most_exact_override_holds);
    tcase_add_test(tests, bad_options_and_lack_of_memory_are_refused);
}
