#!/usr/bin/env bash
#SBATCH --job-name=vlmbias
#SBATCH --array=1-4
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=8
#SBATCH --mem=64G
#SBATCH --time=04:00:00
#SBATCH --signal=B:TERM@60

# Usage: sbatch study.sbatch STUDY.toml
# Run `vlmbias run STUDY.toml --prefetch` first, on a node with a network. A job that runs out of time resumes when it
# is submitted again.
export HF_HUB_OFFLINE=1

# The size of the array above. Slurm's own count would change the shares when `--array=2` submits one job again.
tasks=4

# exec lets the signal reach vlmbias.
exec vlmbias run "${1:-study.toml}" --task "$SLURM_ARRAY_TASK_ID/$tasks"
