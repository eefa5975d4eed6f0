"""Recordings with one file per scan: KITTI, nuScenes and plain directories."""
