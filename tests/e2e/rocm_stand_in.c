/* Stands in for librocm_smi64.so, with four MI250s of which each two are joined by xGMI. With
 * STAND_IN_PARTITIONS they are the halves of two MI300As, which have no UUIDs. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#ifndef INCLUDE_ROCM_SMI_ROCM_SMI_H_ /* To check the signatures, build it with -include \
                                        rocm_smi.h. */
#pragma GCC diagnostic ignored "-Wmissing-prototypes"
typedef unsigned rsmi_status_t, rsmi_memory_type_t, RSMI_IO_LINK_TYPE;
enum {
    RSMI_STATUS_SUCCESS = 0,
    RSMI_STATUS_NOT_SUPPORTED = 2,
    RSMI_STATUS_INIT_ERROR = 8,
    RSMI_IOLINK_TYPE_PCIEXPRESS = 1,
    RSMI_IOLINK_TYPE_XGMI = 2,
};
#endif

static int is_partitioned(void)
{
    return getenv("STAND_IN_PARTITIONS") != NULL;
}

rsmi_status_t rsmi_init(uint64_t flags)
{
    return flags || getenv("STAND_IN_BROKEN") ? RSMI_STATUS_INIT_ERROR : RSMI_STATUS_SUCCESS;
}

rsmi_status_t rsmi_shut_down(void)
{
    return RSMI_STATUS_SUCCESS;
}

rsmi_status_t rsmi_status_string(rsmi_status_t status, const char **text)
{
    *text = status == RSMI_STATUS_INIT_ERROR ? "RSMI_STATUS_INIT_ERROR" : "unknown";
    return RSMI_STATUS_SUCCESS;
}

rsmi_status_t rsmi_num_monitor_devices(uint32_t *count)
{
    *count = 4;
    return RSMI_STATUS_SUCCESS;
}

rsmi_status_t rsmi_dev_name_get(uint32_t device, char *name, size_t size)
{
    snprintf(name, size,
             is_partitioned() ? "Aqua Vanjaram [Instinct MI300A]" : "AMD Instinct MI250X");
    return is_partitioned() && device % 2 ? RSMI_STATUS_NOT_SUPPORTED : RSMI_STATUS_SUCCESS;
}

rsmi_status_t rsmi_dev_pci_id_get(uint32_t device, uint64_t *id)
{
    *id = is_partitioned() ? (device % 2) << 28 | (0xc1 + device / 2) << 8 : (0xc1 + device) << 8;
    return RSMI_STATUS_SUCCESS;
}

rsmi_status_t rsmi_dev_unique_id_get(uint32_t device, uint64_t *id)
{
    *id = is_partitioned() ? 0 : 0xabc0 + device;
    return RSMI_STATUS_SUCCESS;
}

rsmi_status_t rsmi_dev_memory_total_get(uint32_t device, rsmi_memory_type_t type, uint64_t *bytes)
{
    (void)device;
    *bytes = type ? 0 : UINT64_C(64) << 30;
    return RSMI_STATUS_SUCCESS;
}

rsmi_status_t rsmi_dev_power_cap_get(uint32_t device, uint32_t sensor, uint64_t *microwatts)
{
    (void)device, (void)sensor;
    *microwatts = 500000000;
    return RSMI_STATUS_SUCCESS;
}

rsmi_status_t rsmi_dev_drm_render_minor_get(uint32_t device, uint32_t *minor)
{
    *minor = 128 + device;
    return RSMI_STATUS_SUCCESS;
}

rsmi_status_t rsmi_topo_get_link_type(uint32_t from, uint32_t to, uint64_t *hops,
                                      RSMI_IO_LINK_TYPE *type)
{
    *hops = 1;
    *type = from / 2 == to / 2 ? RSMI_IOLINK_TYPE_XGMI : RSMI_IOLINK_TYPE_PCIEXPRESS;
    return RSMI_STATUS_SUCCESS;
}

rsmi_status_t rsmi_minmax_bandwidth_get(uint32_t from, uint32_t to, uint64_t *least, uint64_t *most)
{
    (void)from, (void)to;
    *least = 50000;
    *most = 200000;
    return RSMI_STATUS_SUCCESS;
}

rsmi_status_t rsmi_dev_busy_percent_get(uint32_t device, uint32_t *percent)
{
    *percent = 20 * (device + 1);
    return RSMI_STATUS_SUCCESS;
}
