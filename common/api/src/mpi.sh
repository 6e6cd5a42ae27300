#!/bin/sh
# Runs its arguments as one rank of an MPICH program, in each task of a gang.
#
# MPICH's mpiexec usually starts a proxy on each host over SSH. Here every task starts its own proxy,
# which connects to the mpiexec in rank 0. So each rank stays within its own task's limits.
set -eu
for program in mpiexec.hydra hydra_pmi_proxy; do
    command -v $program >/dev/null || { echo "an MPI job needs MPICH's $program on every node" >&2; exit 127; }
done

# The flags are those that the mpiexec of MPICH 4.0 gives to its proxies.
proxy() {
    hydra_pmi_proxy --control-port "$MASTER_ADDR:$MASTER_PORT" --proxy-id "$RANK" --pgid 0 \
        --rmk user --launcher manual --demux poll --usize -2 --pmi-port 0 --gpus-per-proc -2 \
        --retries 100000
}
if [ "$RANK" != 0 ]; then
    proxy
    exit
fi

# mpiexec sends its environment to whoever connects, so it gets none of the task's. It starts one
# proxy for each host name, so each rank gets a name of its own. It first prints how to start the
# proxies, which shows that it is listening. /proc/self/cwd is the folder of each proxy's own task.
exec 3>&1
status=$(
    {
        {
            status=0
            env -i PATH="$PATH" MPIR_CVAR_CH3_PORT_RANGE="$MASTER_PORT:$MASTER_PORT" \
                mpiexec.hydra -launcher manual -genvnone -wdir /proc/self/cwd -disable-hostname-propagation \
                -localhost "$MASTER_ADDR" -hosts "$(seq -s, -f rank%.0f "$WORLD_SIZE")" \
                -n "$WORLD_SIZE" "$@" || status=$?
            echo $status >&4
        } | {
            while read -r line && [ "$line" != HYDRA_LAUNCH_END ]; do :; done
            proxy &
            cat
        } >&3 4>&-
    } 4>&1
)
exit "$status"
