"""Scripts that end a guest. Under gVisor the call returns, and the guest ends a moment later."""

REBOOT, POWER_OFF, HALT = (
    f"python3 -c 'import ctypes; ctypes.CDLL(None).reboot({command:#x})'; sleep 9999"
    for command in (0x1234567, 0x4321FEDC, 0xCDEF0123)
)
PANIC = "echo c >/proc/sysrq-trigger"
