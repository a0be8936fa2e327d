#!/usr/bin/env bash
#SBATCH --job-name=femtopixar-analyze-gpu
#SBATCH --partition=ampere
#SBATCH --nodes=1
#SBATCH --ntasks=8
#SBATCH --gpus=4
#SBATCH --mem-per-cpu=8G
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#
# Submit from the environment that has femtopixar. After a preemption it goes on where it stopped.
#   sbatch --account lcls:EXP mpi_jobs/analyze-gpu.sbatch exp=EXP,run=137 --model model.h5 -o run137.h5
set -euo pipefail
exec mpirun -n "$SLURM_NTASKS" femtopixar analyze --device cuda "$@"
