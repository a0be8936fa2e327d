#!/usr/bin/env bash
# Makes the paper's figures for simulated 0, 20 and 30 fs set-ups, by all four methods.
#   examples/paper_figures.sh FOLDER
# As in the paper, one network serves all three. With the defaults it takes about 65 minutes on one core.
# On a GPU, set WIDTH=64 and more MINUTES. The variables below can be set likewise.
set -euo pipefail
mkdir -p "${1:?usage: paper_figures.sh FOLDER}"
cd "$1"
read -ra setups <<<"${SETUPS:-single pair20 pair30}"
read -ra masks <<<"${MASK_PX-8 12 16 20 24}"
off=${OFF_SHOTS:-2000} lasing=${LASING_SHOTS:-500} unseen=${TEST_SHOTS:-200}

seed=0 off_runs=()
for setup in "${setups[@]}"; do
    seed=$((seed + 1)) off_runs+=("exp=simulated,run=2,dir=$setup")
    femtopixar simulate --setup "$setup" --seed $seed --off-shots "$off" --lasing-shots "$lasing" \
        --test-shots 0 -o "$setup" --overwrite
    femtopixar simulate --setup "$setup" --seed 1$seed --off-shots "$unseen" --dark-shots 0 \
        --lasing-shots 0 --test-shots 0 -o "$setup-unseen" --overwrite
done
femtopixar dark "exp=simulated,run=1,dir=${setups[0]}" -o dark.h5 --overwrite

# It is kept for the next call. An interrupted training goes on where it stopped.
[[ -e paper.h5 ]] || femtopixar train "${off_runs[@]}" --dark dark.h5 --max-shots $((off * 3 / 4)) \
    --min-shots 20 --preset paper --width "${WIDTH:-4}" --max-minutes "${MINUTES:-45}" -o paper.h5

for setup in "${setups[@]}"; do
    if [[ $setup == single ]]; then options=(--pulses 1 --mask-px); else options=(--mask-px "${masks[@]}"); fi
    femtopixar compare "exp=simulated,run=2,dir=$setup" --lasing "exp=simulated,run=3,dir=$setup" \
        --test "exp=simulated,run=2,dir=$setup-unseen" --dark dark.h5 --model paper.h5 --min-shots 20 \
        --max-rounds "${ROUNDS:-10}" "${options[@]}" -o "$setup-figures" --overwrite
done
