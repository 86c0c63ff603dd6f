/* Reads one port's files. */
#ifndef LATTICE_SYSTEM_HEALTH_NIC_PORT_H
#define LATTICE_SYSTEM_HEALTH_NIC_PORT_H

#include "core/nic/snapshot.h"

/* Fills in all but the place. Most of these files are each a command to the card's firmware, so
 * none is read twice, and the rate only if the link has changed or `with_rate` asks for it. Fails
 * with NOT_FOUND if the port is gone, and with SYSTEM if this process can open no file. */
lattice_status lattice__nic_port_read(int root, const struct lattice__nic_settings *settings,
                                      bool with_rate, struct lattice__nic_reading *reading,
                                      lattice_error *error);

#endif
