#!/bin/sh
# Counts for ever, and goes on from where it was after a preemption.
#     lattice submit --checkpoint=signal checkpoint.sh
count=$(cat "$LATTICE_CHECKPOINT_DIR/count" 2>/dev/null || echo 0)

save() {
    echo "$count" >"$LATTICE_CHECKPOINT_DIR/count"
    echo "saved $count"
    touch "$LATTICE_CHECKPOINT_DONE"
}
trap save USR1

echo "starts at $count"
while :; do
    count=$((count + 1))
    sleep 0.1
done
