/* Tests whether a device computes rightly. Start a run, wait on one descriptor, and take its
 * result. A pass is evidence about what was covered, and never proof. */
#ifndef LATTICE_PROBE_H
#define LATTICE_PROBE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <lattice/error.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum lattice_probe {
    LATTICE_PROBE_FMA = 1,
    LATTICE_PROBE_TENSOR = 2,
    LATTICE_PROBE_TRANSCENDENTAL = 3,
    LATTICE_PROBE_AES = 4,
    LATTICE_PROBE_MEMORY = 5,
    LATTICE_PROBE_REGISTERS = 6,
    LATTICE_PROBE_SHARED_MEMORY = 7,
} lattice_probe;

enum {
    LATTICE_PROBE_COUNT = 7 /**< In this release. They are numbered from 1. */
};

/** Such as "shared_memory"; "unknown" for any other value. @since 0.1 */
const char *lattice_probe_name(lattice_probe probe);
/** The inverse, which also takes such spellings as "tensor-core". Fails with INVALID. @since 0.1 */
lattice_status lattice_probe_parse(const char *name, lattice_probe *probe, lattice_error *error);

typedef enum lattice_probe_outcome {
    LATTICE_PROBE_PASSED = 1,
    LATTICE_PROBE_MISMATCH = 2,     /**< An answer was wrong. */
    LATTICE_PROBE_INCONCLUSIVE = 3, /**< Such as a vote without a majority. */
    LATTICE_PROBE_SKIPPED = 4,      /**< Busy, short of memory or not set up. Never a pass. */
    LATTICE_PROBE_CRASHED = 5,
    LATTICE_PROBE_TIMED_OUT = 6,
} lattice_probe_outcome;

/** Such as "timed_out"; "unknown" for any other value. @since 0.1 */
const char *lattice_probe_outcome_name(lattice_probe_outcome outcome);

typedef enum lattice_device_kind {
    LATTICE_DEVICE_CUDA = 1, /**< NVIDIA's GPUs. A unit is an SM. */
    LATTICE_DEVICE_CPU = 2,  /**< One device, whose units are the cores that the caller may use. */
    LATTICE_DEVICE_SIM = 3,  /**< Stand-in GPUs that can be given faults. They test no hardware. */
} lattice_device_kind;

/** Runs probes on the devices of one kind, one run at a time on each. Use a handle from one thread
 *  at a time; handles share nothing. A pointer argument must not be NULL unless the function says
 *  so. It starts threads, and for CUDA a child for each GPU; it installs no signal handler and
 *  reaps only those children. Any call that returns a status may fail with NOMEM or SYSTEM. */
typedef struct lattice_prober lattice_prober;

typedef struct lattice_prober_options {
    size_t size;    /**< Set to sizeof(lattice_prober_options). */
    uint32_t kind;  /**< A lattice_device_kind; 0 selects CUDA. */
    uint32_t units; /**< Of each simulated GPU; 0 selects 8. */
    /** Ended by NULL. For CUDA, only these, in this order; NULL selects those that
     *  CUDA_VISIBLE_DEVICES does. Simulated GPUs get these names; NULL gives one. */
    const char *const *uuids;
    const char *program_dir; /**< Where `lattice-prober` is. NULL: with the other programs. */
    uint64_t timeout_ms; /**< Of one run; 0 selects 30 s. A deep one uses a third, up to 10 s. */
    lattice_log_fn log;  /**< Called only from within the caller's own calls. */
    void *userdata;
} lattice_prober_options;

/** Finds the devices, and takes nothing from them yet. `options` may be NULL. The caller releases
 *  `*out` with lattice_prober_free(). Fails with NOT_FOUND if there is none, and with UNSUPPORTED
 *  if this build lacks the kind. @since 0.1 */
lattice_status lattice_prober_new(const lattice_prober_options *options, lattice_prober **out,
                                  lattice_error *error);
/** Cancels what runs. Accepts NULL. @since 0.1 */
void lattice_prober_free(lattice_prober *prober);

/** Made by the library, so it may gain members at its end. */
typedef struct lattice_device {
    lattice_device_kind kind;
    const char *uuid;
    const char *model;
    /** Its architecture, its driver and the build of the probes. Devices with the same text must
     *  give the same bits. */
    const char *fingerprint;
    const char *link_group; /**< Shared by the devices under one PCIe root; may be empty. */
    uint32_t units;         /**< For CUDA, 0 until its first run. */
} lattice_device;

/** Lent while the prober lives. NULL past the last. @since 0.1 */
const lattice_device *lattice_prober_get_device(const lattice_prober *prober, size_t index);

typedef enum lattice_probe_flag {
    LATTICE_PROBE_DEEP = 1, /**< Much more work and memory, under heat. For an idle device. */
    /** The device has a job: skip unless plenty of its memory is free and nothing forbids a second
     *  user, and give all of it back afterwards. */
    LATTICE_PROBE_BESIDE_JOB = 2,
} lattice_probe_flag;

typedef struct lattice_probe_request {
    size_t size;    /**< Set to sizeof(lattice_probe_request). */
    uint32_t probe; /**< A lattice_probe. */
    uint32_t flags; /**< lattice_probe_flag values. */
    uint64_t seed;  /**< The same seed gives the same inputs. 0 selects a fresh one. */
} lattice_probe_request;

/** Works out the right answer in the background, so that a later run need not, and gives the seed.
 *  The last few answers of each probe are kept, and serve every device. Fails with INVALID.
 *  @since 0.1 */
lattice_status lattice_prober_prepare(lattice_prober *prober, const lattice_probe_request *request,
                                      uint64_t *seed, lattice_error *error);
/** Starts a run, and does not wait. Fails with INVALID, or with STATE while the device has one
 *  whose result has not been taken. @since 0.1 */
lattice_status lattice_prober_start(lattice_prober *prober, size_t device,
                                    const lattice_probe_request *request, lattice_error *error);
/** Ends the device's run, if it has one, without a result. Does not wait. @since 0.1 */
void lattice_prober_cancel(lattice_prober *prober, size_t device);
/** Cancels too, and has the device's memory and context given back, which
 *  lattice_prober_is_released() then confirms. The next run takes them again. @since 0.1 */
void lattice_prober_release(lattice_prober *prober, size_t device);
/** The descriptor is readable when this becomes true. @since 0.1 */
bool lattice_prober_is_released(lattice_prober *prober, size_t device);

typedef enum lattice_reading {
    LATTICE_READING_TEMPERATURE = 1,
    LATTICE_READING_MEMORY_TEMPERATURE = 2,
    LATTICE_READING_POWER = 4,
    LATTICE_READING_CLOCKS = 8,
    LATTICE_READING_ECC = 16,
    LATTICE_READING_REMAPPED_ROWS = 32,
} lattice_reading;

/** Its layout never changes. */
typedef struct lattice_readings {
    uint32_t present; /**< lattice_reading values. The others were not available, and are 0. */
    int32_t temperature_celsius;
    int32_t memory_temperature_celsius;
    uint32_t power_milliwatts;
    uint32_t unit_clock_mhz;
    uint32_t memory_clock_mhz;
    uint64_t ecc_corrected; /**< Since the driver was loaded, like the next. */
    uint64_t ecc_uncorrected;
    uint64_t remapped_rows;
} lattice_readings;

/** Its layout never changes. */
typedef struct lattice_unit_result {
    uint32_t unit; /**< An SM's id, a core's number, or for the memory probe a slice. */
    lattice_probe_outcome outcome;
} lattice_unit_result;

/** Made by the library, so it may gain members at its end. */
typedef struct lattice_probe_result {
    size_t device;
    lattice_probe probe;
    lattice_probe_outcome outcome;
    uint64_t seed;
    uint32_t flags;
    /** Those that the run reached, in rising order. A mismatch with no wrong unit is the
     *  device's as a whole: the work moved between units. */
    const lattice_unit_result *units;
    size_t unit_count;
    size_t expected_unit_count;
    uint64_t digest;      /**< Of its answers, for a vote among devices with one fingerprint. */
    uint64_t duration_us; /**< For which it had the device. */
    lattice_readings readings;
    const char *detail; /**< Why it did not pass, or what it left out; may be empty. */
} lattice_probe_result;

/** Readable when lattice_prober_poll() has something to do. @since 0.1 */
int lattice_prober_get_fd(const lattice_prober *prober);
/** Never blocks. Gives the next result, lent until the next poll, or NULL; call it until it does.
 *  What goes wrong with a run is in its result. @since 0.1 */
const lattice_probe_result *lattice_prober_poll(lattice_prober *prober);

/** Flips a bit of what one unit of a simulated GPU computes. */
typedef struct lattice_probe_fault {
    size_t size;    /**< Set to sizeof(lattice_probe_fault). */
    uint32_t probe; /**< A lattice_probe; 0: all. */
    uint32_t unit;
    double rate;          /**< The part of the runs in which it fires, up to 1. */
    uint32_t bits;        /**< The bits to choose one from; 0: any. */
    int32_t from_celsius; /**< It fires only at this temperature or above, as under a deep run. */
    /** It fires only on an operand that has `operand_value` under `operand_mask`. */
    uint32_t operand_mask;
    uint32_t operand_value;
} lattice_probe_fault;

/** Adds a fault, in place of any of the same probe and unit. NULL removes them all. Fails with
 *  INVALID, or with UNSUPPORTED unless the device is simulated. @since 0.1 */
lattice_status lattice_prober_set_fault(lattice_prober *prober, size_t device,
                                        const lattice_probe_fault *fault, lattice_error *error);

/** For `lattice-prober`: runs probes on one GPU for the prober at the other end of the
 *  socket `fd`, until that closes or the driver fails. It takes the process over: it sets
 *  CUDA_VISIBLE_DEVICES, and has it killed when its parent ends. Fails with INVALID if `fd` is no
 *  prober's. @since 0.1 */
lattice_status lattice_prober_serve(const char *uuid, int fd, lattice_error *error);

/** Overwrites all free memory of one NVIDIA GPU with zeros, and sets `*bytes` to how much that was.
 *  It takes the process over as lattice_prober_serve() does, and works in a build without probes.
 *  Fails with SYSTEM if the driver does, and with STATE if other processes hold memory there.
 *  @since 0.1 */
lattice_status lattice_prober_clear_memory(const char *uuid, uint64_t *bytes, lattice_error *error);

#ifdef __cplusplus
}
#endif

#endif
