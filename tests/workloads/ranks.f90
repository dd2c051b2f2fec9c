! Rank 1 computes for longer, so rank 0 waits in MPI_Barrier on line 14.
program ranks
#ifdef MODERN
  use mpi_f08
#else
  use mpi
#endif
  implicit none
  integer :: rank, error, step
  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  do step = 1, 20
    call relax(0.01d0 + 0.03d0 * rank)
    call MPI_Barrier(MPI_COMM_WORLD, error)
  end do
  call MPI_Finalize(error)
end program

subroutine relax(seconds)
  real(8) :: seconds
  integer(8) :: start, now, rate
  integer, volatile :: i
  call system_clock(start, rate)
  do
    do i = 1, 20000
    end do
    call system_clock(now)
    if (now - start > seconds * rate) exit
  end do
end subroutine
