"""Writes H.264 with each field as a picture of its own, as 1080i recorders do and x264 cannot.

The macroblocks are raw (I_PCM), so that no encoder is needed. Frames carry their number as in `clips`.
"""

import re

from clips import BITS, HEIGHT, WIDTH


def golomb(value):
    digits = f"{value + 1:b}"
    return "0" * (len(digits) - 1) + digits


def unit(header, bits):
    bits += "1" + "0" * (-(len(bits) + 1) % 8)
    payload = int(bits, 2).to_bytes(len(bits) // 8)
    return b"\0\0\0\1" + bytes([header]) + re.sub(b"\0\0(?=[\0-\3])", b"\0\0\3", payload)


def field_coded_h264(frames, gop=10):
    columns, rows = WIDTH // 16, HEIGHT // 32
    timing = "1" + "0000" + "1" + f"{1:032b}{50:032b}" + "1" + "0000"
    sequence = f"{77:08b}{0:08b}{30:08b}" + "".join(map(golomb, [0, 0, 2, 1])) + "0"
    sequence += golomb(columns - 1) + golomb(rows - 1) + "0010" + timing
    picture = "11" + "00" + "111" + "000" + "111" + "000"
    stream = b""
    for frame in range(frames):
        if frame % gop == 0:
            stream += unit(0x67, sequence) + unit(0x68, picture)
        for bottom in 0, 1:
            starts_gop = frame % gop == 0 and not bottom
            bits = "".join(map(golomb, [0, 7, 0])) + f"{frame % gop:04b}1{bottom}"
            bits += (golomb(frame // gop) + "00" if starts_gop else "0") + golomb(0)
            for block in range(columns * rows):
                bits += golomb(25)
                level = 60 + 140 * (frame >> (block % columns * BITS // columns) & 1)
                bits += "0" * (-len(bits) % 8) + f"{level:08b}" * 256 + f"{128:08b}" * 128
            stream += unit(0x65 if starts_gop else 0x61, bits)
    return stream
