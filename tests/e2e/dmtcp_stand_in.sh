#!/bin/sh
# Stands in for DMTCP's three commands, by the name that it is run under. It takes only the options
# that they do. Its "port" is a process id, and its "image" is the job's own count.
set -eu
while :; do
    case ${1-} in
    --new-coordinator | --bcheckpoint) shift ;;
    --coord-host) shift 2 ;;
    --coord-port) port=$2 && shift 2 ;;
    --port-file) echo $$ >"$2" && shift 2 ;;
    --ckptdir) export IMAGE="$2/ckpt_sh_$$.dmtcp" && shift 2 ;;
    -*) echo "unknown option $1" >&2 && exit 1 ;;
    *) break ;;
    esac
done
case ${0##*/} in
dmtcp_command) kill -USR2 "$port" ;;
dmtcp_launch) exec "$@" ;;
dmtcp_restart) [ $# = 1 ] && exec sh "$1" ;;
esac
