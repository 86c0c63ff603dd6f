/* What a registry says of an image, in OCI's media types or Docker's. Whoever pushed the image
 * wrote it. */
#ifndef LATTICE_CORE_IMAGES_MANIFEST_H
#define LATTICE_CORE_IMAGES_MANIFEST_H

#include "core/images/reference.h"
#include "lattice/v1/pulling.pb-c.h"

struct lattice__blob_name {
    const char *digest; /* NULL: there is none. */
    uint64_t size_bytes;
};

struct lattice__manifest {
    struct lattice__blob_name next;    /* Of an index: the manifest to read instead. */
    struct lattice__blob_name config;  /* An OCI image's configuration, or a uenv's env.json. */
    struct lattice__blob_name *layers; /* A uenv has one, its SquashFS file. */
    size_t layer_count;
    uint64_t total_bytes;
};

/* `architecture` is OCI's name for the node's, such as "arm64". Fails with INVALID, or with
 * UNSUPPORTED for an image of another kind or platform. */
lattice_status lattice__manifest_read(struct lattice__arena *arena,
                                      const struct lattice__buffer *text, PB(ImageKind) kind,
                                      const char *architecture, struct lattice__manifest *manifest,
                                      lattice_error *error);
/* Sets how the image's programs are run. */
lattice_status lattice__image_config_read(struct lattice__arena *arena,
                                          const struct lattice__buffer *text,
                                          const char *architecture, PB(StoredImage) *record,
                                          lattice_error *error);

#endif
