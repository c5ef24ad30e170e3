package job

import (
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"time"

	"heddle/internal/resource"
)

// A parser stores one setting's value, or says what the value must be.
type parser func(value string) error

func text(field *string) parser {
	return func(value string) error {
		*field = value
		return nil
	}
}

func boolean(field *bool) parser {
	return func(value string) (err error) {
		if *field, err = strconv.ParseBool(strings.ToLower(strings.TrimSpace(value))); err != nil {
			return errors.New("must be true or false")
		}
		return nil
	}
}

func number[T int | int64](field *T, low, high T) parser {
	return func(value string) error {
		n, err := strconv.ParseInt(strings.TrimSpace(value), 10, 64)
		if err != nil || n < int64(low) || n > int64(high) {
			return fmt.Errorf("must be a whole number from %d to %d", low, high)
		}
		*field = T(n)
		return nil
	}
}

// hint takes any whole number, as Hadoop does, and keeps the nearest that is of use.
func hint[T int | int64](field *T, low, high T) parser {
	return func(value string) error {
		n, err := strconv.ParseInt(strings.TrimSpace(value), 10, 64)
		if err != nil {
			return errors.New("must be a whole number")
		}
		*field = T(min(max(n, int64(low)), int64(high)))
		return nil
	}
}

// Unescape turns \t, \n and \r in a separator into those characters, which a shell makes hard to type.
func Unescape(separator string) string {
	return strings.NewReplacer(`\t`, "\t", `\n`, "\n", `\r`, "\r").Replace(separator)
}

func delimiter(field *string) parser {
	return func(value string) error {
		if *field = Unescape(value); len(*field) > maxDelimiter {
			return fmt.Errorf("must have at most %d bytes", maxDelimiter)
		}
		return nil
	}
}

const maxDelimiter = 1 << 10

func baseName(field *string) parser {
	return func(value string) error {
		if *field = value; value == "" || hidden(value) || strings.Contains(value, "/") {
			return errors.New("must be a name with no slash, and no _ or . at its start")
		}
		return nil
	}
}

func duration(field *time.Duration, unit time.Duration, low int64) parser {
	return func(value string) error {
		var n int64
		err := hint(&n, low, 1<<32)(value)
		*field = time.Duration(n) * unit
		return err
	}
}

func byteSize(field *int64, low int64) parser {
	return func(value string) error {
		size, err := resource.ParseSize(value)
		// Hadoop's users write the largest long for no limit.
		if n, _ := strconv.ParseInt(strings.TrimSpace(value), 10, 64); n > int64(resource.PiB) || size > resource.PiB {
			size, err = resource.PiB, nil
		}
		if err != nil || int64(size) < low {
			return fmt.Errorf("must be a size of at least %s, such as 64m", resource.Size(low))
		}
		*field = int64(size)
		return nil
	}
}

// mebibytes takes a bare number as MiB, as Hadoop does, and also a size with a unit.
func mebibytes(field *int64, low int64) parser {
	return func(value string) error {
		if _, err := strconv.ParseFloat(strings.TrimSpace(value), 64); err == nil {
			value += "m"
		}
		size, err := resource.ParseSize(value)
		if err != nil || size.MiB() < low || size > resource.PiB {
			return fmt.Errorf("must be a number of MiB from %d up, or a size such as 2g", low)
		}
		*field = size.MiB()
		return nil
	}
}

// exactFraction keeps a decimal exact, so that 0.15 of 100 is 15.
func exactFraction(field *big.Rat) parser {
	return func(value string) error {
		value = strings.TrimSpace(value)
		if decimal, _ := regexp.MatchString(`^(\d+\.?\d*|\.\d+)([eE][-+]?\d\d?)?$`, value); decimal {
			if _, ok := field.SetString(value); ok && field.Cmp(big.NewRat(1, 1)) <= 0 {
				return nil
			}
		}
		return errors.New("must be a number from 0 to 1")
	}
}

func fraction(field *float64) parser {
	return func(value string) error {
		exact := new(big.Rat)
		if err := exactFraction(exact)(value); err != nil {
			return err
		}
		*field, _ = exact.Float64()
		return nil
	}
}

func codec(field **Codec) parser {
	return func(value string) error {
		switch strings.TrimPrefix(strings.ToLower(strings.TrimSpace(value)), "org.apache.hadoop.io.compress.") {
		case "gzip", "gz", "gzipcodec":
			*field = CodecOf(".gz")
		case "zstd", "zst", "zstandardcodec":
			*field = CodecOf(".zst")
		case "deflate", "defaultcodec", "deflatecodec":
			*field = CodecOf(".deflate")
		case "snappy", "snappycodec":
			*field = CodecOf(".snappy")
		default:
			return errors.New("must be gzip, zstd, deflate or snappy, or the name of Hadoop's class for one of them")
		}
		return nil
	}
}
