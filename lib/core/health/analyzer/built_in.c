/* The repeat rules have the names, counts and windows of NVSentinel's. */
#include "core/health/analyzer/model.h"

#define XID "event.checkName == 'SysLogsXIDError'"
#define GPU "PCI|GPU_UUID|GPU"
/* Most Xids that are not fatal come from a program's own mistake. These are of memory or links. */
#define NOT_A_JOBS_DOING              \
    "!(" XID ") || event.isFatal || " \
    "event.errorCode.exists(code, code.matches(r'^(63|92|94|121|14[4-9])\\b'))"
#define EUD_ADVICE "Run DCGM's diagnostics. If they pass, suspect the job."

/* A register is written in binary, so bit N is set if N digits follow a 1. */
#define XID_74(rule, reg, followers, grouping, recommended, advice)                             \
    {                                                                                           \
        {                                                                                       \
            .name = (rule),                                                                     \
            .match =                                                                            \
                XID " && '74' in event.errorCode && event.entitiesImpacted.exists(e, "          \
                    "e.entityType == '" reg "' && e.entityValue.matches('1(" followers ")$'))", \
            .by = (grouping), .count = 2, .window_ms = DAY_MS, .action = (recommended),         \
            .message = (advice)                                                                 \
        }                                                                                       \
    }
#define PARITY_ADVICE "The link's ECC or parity keeps failing."
#define VENDOR_ADVICE "Report the registers to the vendor."

const struct built_in lattice__built_in_patterns[] = {
    { { .name = "RepeatedXIDErrorOnSameGPU",
        .match = XID " && event.isFatal",
        .by = GPU,
        .count = 5,
        .window_ms = DAY_MS,
        .action = "CONTACT_SUPPORT",
        .message = "This GPU keeps failing." },
      .lingering = "event.errorCode.exists(code, code in ['74', '79', '95', '109', '119'])" },
    /* Any user's stray pointer causes these two, and that must not take a node out of service. */
    { { .name = "RepeatedXID31OnSameGPU",
        .match = XID " && '31' in event.errorCode",
        .by = GPU,
        .count = 2,
        .window_ms = DAY_MS,
        .action = "RUN_DCGMEUD",
        .effect = LATTICE__PATTERN_WARNS,
        .message = EUD_ADVICE } },
    { { .name = "RepeatedXID13OnSameGPCAndTPC",
        .match = XID " && '13' in event.errorCode",
        .by = GPU ",GPC,TPC",
        .count = 2,
        .window_ms = DAY_MS,
        .action = "RUN_DCGMEUD",
        .effect = LATTICE__PATTERN_WARNS,
        .message = EUD_ADVICE } },
    XID_74("XID74Reg0ECCParityError", "REG0", ".{4,5}", GPU ",NVLINK", "CONTACT_SUPPORT",
           PARITY_ADVICE),
    XID_74("RepeatedXID74Reg0HardwareIssue", "REG0", ".{8,9}|.{12}|.{16,17}|.{24}|.{28}", GPU,
           "CONTACT_SUPPORT", "Check the link's connectors."),
    XID_74("XID74Reg0Bit27Or29Set", "REG0", ".{27}|.{29}", GPU, "CONTACT_SUPPORT", VENDOR_ADVICE),
    XID_74("RepeatedXID74Reg2HardwareIssue", "REG2", ".{0,2}|.{6}", GPU ",NVLINK",
           "CONTACT_SUPPORT", PARITY_ADVICE),
    XID_74("RepeatedXID74Reg2Bit16Or19Set", "REG2", ".{16}|.{19}", GPU, "CONTACT_SUPPORT",
           VENDOR_ADVICE),
    XID_74("RepeatedXID74Reg2Bit17Or18Set", "REG2", ".{17,18}", GPU, "CONTACT_SUPPORT",
           VENDOR_ADVICE),
    XID_74("XID74Reg4HardwareIssue", "REG4", ".{18,19}|.{21,22}|.{24,25}|.{27,28}", GPU ",NVLINK",
           "CONTACT_SUPPORT", PARITY_ADVICE),
    XID_74("XID74Reg4ECCError", "REG4", ".{20}|.{23}|.{26}|.{29}", GPU ",NVLINK", "NONE",
           "Run field diagnostics if jobs suffer."),
    /* Firmware that lacks a register answers access_reg_failed each time that it is asked. A
     * sound card logs the other two at each boot, for an empty cage and for its slot. */
    { { .name = "RepeatedNICDriverError",
        .match = "event.checkName == 'SysLogsNICDriverError' && !event.isFatal && "
                 "!event.errorCode.exists(code, code in ['access_reg_failed', "
                 "'module_unplugged', 'pci_power_insufficient'])",
        .by = "code",
        .count = 3,
        .window_ms = HOUR_MS,
        .burst_ms = 10 * SECOND_MS,
        .action = "CONTACT_SUPPORT",
        .message = "Check the card's firmware, cooling, power and cable." } },
    { { .name = "RepeatedNICDegradation",
        .match = "event.checkName in ['InfiniBandDegradationCheck', 'EthernetDegradationCheck'] && "
                 "!event.isFatal",
        .by = "NIC,NICPort",
        .count = 3,
        .window_ms = HOUR_MS,
        .burst_ms = 10 * SECOND_MS,
        .action = "CONTACT_SUPPORT",
        .message = "Check the port's cable and optics." } },
    { { .name = "FlappingFault",
        .kind = LATTICE__PATTERN_FLAP,
        .match = "event.isFatal",
        .by = "check,code,device",
        .count = 5,
        .window_ms = HOUR_MS,
        .action = "CONTACT_SUPPORT",
        .message = "Jobs would keep losing this node." } },
    { { .name = "FlappingWarning",
        .kind = LATTICE__PATTERN_FLAP,
        .match = "!event.isFatal && (" NOT_A_JOBS_DOING ")",
        .by = "check,code,device",
        .count = 5,
        .window_ms = HOUR_MS } },
    { { .name = "RisingErrorRate",
        .kind = LATTICE__PATTERN_TREND,
        .match = NOT_A_JOBS_DOING,
        .by = "check,code,device",
        .count = 20,
        .window_ms = 8 * HOUR_MS,
        .message = "The part may be wearing out." } },
    { { .name = "RackFault",
        .kind = LATTICE__PATTERN_RACK,
        .match = NOT_A_JOBS_DOING,
        .by = "check,code",
        .count = 3,
        .window_ms = 5 * MINUTE_MS,
        .message = "Check what they share: the switch, the power and the cooling." } },
    { { 0 } },
};
