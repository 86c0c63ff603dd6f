#include "system/hardware/fingerprint.h"

#include <stdio.h>

#include "base/buffer.h"
#include "support/test.h"
#include "support/tree.h"

static struct lattice__fingerprint fingerprint;
static struct lattice__arena arena;
static struct lattice__buffer listing;

static void tear_down(void)
{
    lattice__fingerprint_clear(&fingerprint);
    lattice__arena_clear(&arena);
    lattice__buffer_clear(&listing);
    remove_scratch_directory();
}

static const struct lattice__value *parse(const char *text)
{
    const struct lattice__value *settings = NULL;
    if (text)
        assert_ok(
            lattice__document_read(&arena, text, strlen(text), "f.yaml", &settings, &last_error));
    return settings;
}

static lattice_status try_take(const char *node, const struct lattice__value *settings)
{
    lattice__fingerprint_clear(&fingerprint);
    const struct lattice__fingerprint_request request = {
        .root = scratch_directory,
        .node = node,
        .settings = settings,
        .cancel_fd = -1,
    };
    return lattice__fingerprint_take(&request, &fingerprint, &last_error);
}

static const char *take(const char *node, const char *settings)
{
    assert_ok(try_take(node, parse(settings)));
    lattice__buffer_clear(&listing);
    for (size_t i = 0; i < fingerprint.count; i++)
        lattice__buffer_format(&listing, "%s=%s\n", fingerprint.components[i].name,
                               fingerprint.components[i].value);
    return listing.data;
}

static void add_nic(const char *name, const char *board, const char *firmware)
{
    put(board, "sys/class/infiniband/%s/board_id", name);
    put(firmware, "sys/class/infiniband/%s/fw_ver", name);
}

static void add_gpu(const char *address, const char *information)
{
    put("0x10de", "sys/bus/pci/drivers/nvidia/%s/vendor", address);
    put("0x2330", "sys/bus/pci/drivers/nvidia/%s/device", address);
    put(information, "proc/driver/nvidia/gpus/%s/information", address);
}

static void install(void)
{
    put("6.8.0-45-generic", "proc/sys/kernel/osrelease");
    put("NAME=\"Rocky Linux\"\r\nVERSION_ID=\"9.5\"\r\nID='rocky'\r", "usr/lib/os-release");
    put("550.54.14", "sys/module/nvidia/version");
    put("1.6.7 ", "sys/class/dmi/id/bios_version");
    put("7.10", "sys/bus/platform/devices/ipmi_bmc.0/firmware_revision");
    put("1.5.53", "sys/class/cxi/cxi0/device/uc/qspi_blob_version");
    put("BOOT_IMAGE=(hd0,gpt2)/vmlinuz root=UUID=0a34 ip=10.0.0.7::10.0.0.1 xname=x1c0s7b0n0 nid=1 "
        "iommu=pt nosmt BOOTIF=01-aa-bb ds=nocloud;s=http://10.0.0.1/n7/",
        "proc/cmdline");
    add_gpu("0000:18:00.0", "Model: \t\t H100\nGPU UUID: \t GPU-1\nVideo BIOS: \t 96.00.74.00.01");
    add_nic("mlx5_0", "MT_838", "28.41.1000");
    add_nic("mlx5_1", "MT_838", "28.41.1000");
    add_nic("mlx5_2", "MT 884", "32.38.3056");
}

START_TEST(components_are_sorted_and_hashed_as_sha256sum_would)
{
    install();
    ck_assert_str_eq(take("n7", NULL), "bios.version=1.6.7\n"
                                       "bmc.firmware=7.10\n"
                                       "boot.iommu=pt\n"
                                       "boot.nosmt=\n"
                                       "gpu.driver=550.54.14\n"
                                       "gpu.model=10de:2330\n"
                                       "gpu.vbios=96.00.74.00.01\n"
                                       "kernel.release=6.8.0-45-generic\n"
                                       "nic.firmware.MT_838=28.41.1000\n"
                                       "nic.firmware.MT_884=32.38.3056\n"
                                       "nic.firmware.cxi=1.5.53\n"
                                       "os.name=rocky\n"
                                       "os.version=9.5\n");
    ck_assert_str_eq(fingerprint.hash,
                     "66fbdda9aa80b036d4f82dedc655e9c8e2182eee9209ceb00e93a5d1435cd616");
}
END_TEST

START_TEST(nodes_that_are_installed_alike_agree_until_one_card_differs)
{
    install();
    take("n7", NULL);
    char first[sizeof(fingerprint.hash)];
    memcpy(first, fingerprint.hash, sizeof(first));

    put("nosmt  root=UUID=77fe iommu=pt nid=2 ip=10.0.0.8 xname=x1c0s8b0n0 iommu=pt -- nosmp",
        "proc/cmdline");
    add_gpu("0000:2a:00.0", "GPU UUID: \t GPU-2\nVideo BIOS: \t ??.??.??.??.??");
    move("sys/class/infiniband/mlx5_2", "sys/class/infiniband/ibp1s0");
    erase("sys/class/infiniband/mlx5_0");
    add_nic("mlx5_9", "MT_VF", "1.0");
    put("", "sys/class/infiniband/mlx5_9/device/physfn");
    take("n8", NULL);
    ck_assert_str_eq(fingerprint.hash, first);

    add_nic("mlx5_0", "MT_838", "28.39.2048");
    assert_contains(take("n8", NULL), "nic.firmware.MT_838=28.39.2048 28.41.1000\n");
    ck_assert_str_ne(fingerprint.hash, first);
}
END_TEST

static const struct {
    const char *line, *settings, *components;
} command_lines[] = {
    { "hugepagesz=1G hugepages=4 hugepagesz=2M hugepages=512", NULL,
      "boot.hugepages=4 512\nboot.hugepagesz=1G 2M\n" },
    { "nvidia-drm.modeset=1 \"pci=a b\" iommu.passthrough=1 newdriver.fast=on", NULL,
      "boot.iommu.passthrough=1\nboot.newdriver.fast=on\nboot.nvidia_drm.modeset=1\nboot.pci=a "
      "b\n" },
    { "spire_join_token=S3 x=S3 S3 rootpw=\"a nosmt S3\" netroot=iscsi:u:S3@h nvidia.key=S3", NULL,
      "" },
    { "my-mode=3 api_key=S3 s=https://u:S3@h/ e=A=1,TOKEN=S3 host=n7.example",
      "boot_parameters: '*'", "boot.host=NODE.example\nboot.my_mode=3\n" },
    { "my-mode=3 iommu=pt", "{boot_parameters: my-mode, ignore: boot.io*}", "boot.my_mode=3\n" },
    { "root=live:https://u:S3@10.0.0.1/S3/rocky-9.5.squashfs?X-Amz-Signature=S3/x", NULL,
      "os.live_image=rocky-9.5.squashfs\n" },
    { "root=live:https://u:a/S3?b@h/image", NULL, "" },
};

START_TEST(command_line_gives_its_tuning_and_no_secret)
{
    put("6.8", "proc/sys/kernel/osrelease");
    put(command_lines[_i].line, "proc/cmdline");
    char *text = (char *)take("n7", command_lines[_i].settings);
    char *kernel = strstr(text, "kernel.release=6.8\n");
    const char *rest = kernel + strlen("kernel.release=6.8\n");
    memmove(kernel, rest, strlen(rest) + 1);
    ck_assert_str_eq(text, command_lines[_i].components);
}
END_TEST

START_TEST(site_adds_files_and_commands)
{
    put("image 42 on n7, not n70", "etc/image");
    put("a\nb", "etc/lines");
    ck_assert_str_eq(take("n7.cluster", "ignore: site.skipped\n"
                                        "extra:\n"
                                        "  image: {file: /etc/image}\n"
                                        "  lines: {file: /etc/lines}\n"
                                        "  absent: {file: /etc/absent}\n"
                                        "  hidden: {command: [printf, abc], hash: true}\n"
                                        "  lustre: {command: [echo, 2.15; $HOME]}\n"
                                        "  skipped: {command: 'false'}\n"),
                     "site.hidden=sha256:"
                     "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad\n"
                     "site.image=image 42 on NODE, not n70\n"
                     "site.lines=sha256:"
                     "911169ddaaf146aff539f58c26c489af3b892dff0fe283c1c264c65ae5aa59a2\n"
                     "site.lustre=2.15; $HOME\n");
}
END_TEST

START_TEST(there_is_no_fingerprint_rather_than_a_wrong_one)
{
    assert_fails(try_take(NULL, NULL), LATTICE_ERR_NOT_FOUND, "no component");
    install();
    assert_fails(try_take(NULL, parse("extra: {x: {command: [sh, -c, 'echo no >&2; exit 3']}}")),
                 LATTICE_ERR_SYSTEM, "f.yaml:1: x: sh exited with 3: no");
    assert_fails(try_take(NULL, parse("extra: {x: {command: [sleep, 600], timeout: 10ms}}")),
                 LATTICE_ERR_TIMEOUT, "sleep");
    assert_fails(try_take(NULL, parse("extra: {x: {file: /proc}}")), LATTICE_ERR_SYSTEM, "/proc");
    ck_assert_uint_eq(fingerprint.count, 0);
}
END_TEST

START_TEST(memory_that_runs_out_drops_no_component)
{
    install();
    const struct lattice__value *settings = parse("extra: {x: {file: /usr/lib/os-release}}");
    assert_ok(try_take(NULL, settings));
    char whole[sizeof(fingerprint.hash)];
    memcpy(whole, fingerprint.hash, sizeof(whole));
    for (size_t successes = 0;; successes++) {
        fail_allocation_after(successes);
        lattice_status status = try_take(NULL, settings);
        bool failed = allocation_failed();
        if (status != LATTICE_ERR_NOMEM)
            ck_assert_str_eq(fingerprint.hash, whole);
        if (!failed)
            break;
    }
}
END_TEST

static const struct {
    const char *settings, *message;
} mistakes[] = {
    { "ignor: [a]", "f.yaml:1: unknown key \"ignor\"" },
    { "extra: [a]", "expected keys with values" },
    { "extra: {a: }", "either a file or a command" },
    { "extra: {a: {file: /a, command: b}}", "either a file or a command" },
    { "extra: {a: {file: a}}", "not a full path" },
    { "extra: {a: {command: lctl --version}}", "no shell" },
    { "extra: {a=b: {file: /a}}", "cannot name a component" },
};

START_TEST(mistake_in_the_settings_is_named)
{
    assert_fails(lattice__fingerprint_check_settings(parse(mistakes[_i].settings), &last_error),
                 LATTICE_ERR_INVALID, mistakes[_i].message);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, make_scratch_directory, tear_down);
    tcase_add_loop_test(tests, command_line_gives_its_tuning_and_no_secret, 0,
                        ARRAY_LENGTH(command_lines));
    tcase_add_loop_test(tests, mistake_in_the_settings_is_named, 0, ARRAY_LENGTH(mistakes));
    tcase_add_test(tests, components_are_sorted_and_hashed_as_sha256sum_would);
    tcase_add_test(tests, nodes_that_are_installed_alike_agree_until_one_card_differs);
    tcase_add_test(tests, site_adds_files_and_commands);
    tcase_add_test(tests, there_is_no_fingerprint_rather_than_a_wrong_one);
    tcase_add_test(tests, memory_that_runs_out_drops_no_component);
}
